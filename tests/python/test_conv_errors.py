import itertools
import re

import pytest
import torch
from conv_cases import legacy, legacy_calls, make, new_targets, public
from refusals import mistakes, refusal

import vis4d_ops

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("mask", [False, True])
def test_a_refused_legacy_call_names_the_tensor_and_writes_nothing(mask):
    conv = make(mask=mask, bias=mask)
    targets = [None if t is None else t.fill_(7) for t in new_targets(conv)]
    for function, arguments in legacy_calls(conv, targets):
        for index, name in enumerate(function.__code__.co_varnames[: len(arguments)]):
            tensor = arguments[index]
            if not isinstance(tensor, torch.Tensor) or name in ("columns", "ones"):
                continue
            wrongs = [wrong for wrong, _ in mistakes(tensor)]
            if name != "input":
                wrongs.append(tensor[..., 1:])
            if any(tensor is target for target in targets):
                wrongs.append(tensor[:1].expand_as(tensor))
            for wrong in wrongs:
                with pytest.raises(RuntimeError, match=rf"^{function.__name__}: .*\b{name}\b"):
                    function(*arguments[:index], wrong, *arguments[index + 1 :])
    assert all((target == 7).all() for target in targets if target is not None)


@pytest.mark.parametrize("mask", [False, True])
def test_the_legacy_sizes_must_match_the_tensors(mask):
    conv = make(mask=mask, bias=mask, groups=2, offset_groups=2)
    for function, arguments in legacy_calls(conv, new_targets(conv)):
        first = next(i for i, argument in enumerate(arguments) if isinstance(argument, int))
        for index in range(first, first + 10):
            for wrong in (-1, 0, 6, 2**40):
                with pytest.raises(RuntimeError, match=function.__name__):
                    function(*arguments[:index], wrong, *arguments[index + 1 :])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("offset", lambda t: t[..., 1:], "out height, out width), got (2, 12, 7, 4)"),
        ("offset", lambda t: t[:, 2:], "offset must have 12 channels for each offset group"),
        (
            "offset",
            lambda t: t.repeat(1, 4, 1, 1),
            "offset must divide the 6 channels of input, got 4",
        ),
        ("mask", lambda t: t[:, :, 1:], "mask must have shape (2, 6, 7, 5)"),
        ("weight", lambda t: t[:, 2:], "must divide the 6 channels of input, got 4"),
        ("weight", lambda t: t[:, :2], "groups must divide the 4 out channels of weight, got 3"),
        ("bias", lambda t: t[1:], "bias must have shape (4,) to match weight, got (3,)"),
        ("input", lambda t: t[:, :, :0], "must be at least (5, 2), the size of the dilated kernel"),
        ("stride", lambda _: (1, 0), "stride must be from 1 to 2^31 - 1, got (1, 0)"),
        ("padding", lambda _: -1, "padding must be from 0"),
        ("padding", lambda _: "same", "padding must be an integer or two of them, got 'same'"),
        ("dilation", lambda _: (1, 1, 1), "dilation must be an integer or two of them"),
    ],
)
def test_sizes_that_do_not_fit(name, change, message):
    with refusal(message):
        public(make().changed(change, [name]))


def test_an_offset_for_too_few_groups_is_explained():
    conv = make(mask=False, bias=False)
    function, arguments = legacy_calls(conv, new_targets(conv))[0]
    with refusal("offset must have deformable_group * kernel points * 2 = 2 * 12 channels, got 12"):
        function(*arguments[:-2], 2, 32)


def test_the_module_refuses_groups_and_channels_that_do_not_fit():
    with pytest.raises(ValueError, match=re.escape("in_channels, 6, and out_channels, 4, got 3")):
        vis4d_ops.nn.DeformConv2d(6, 4, 3, groups=3)
    with refusal("input must have 3 channels, got shape [1, 6, 1, 1]"):
        vis4d_ops.nn.DeformConv2d(3, 4, 1)(torch.ones(1, 6, 1, 1), torch.ones(1, 2, 1, 1))


def test_forward_mode_is_refused():
    conv = make()

    def of_input(x):
        return vis4d_ops.deform_conv2d(x, *conv.tensors[1:4], *conv.geometry)

    with refusal("forward-mode"):
        torch.func.jvp(of_input, (conv.input,), (conv.input,))


@pytest.mark.parametrize("mask", [False, True])
def test_a_legacy_output_that_overlaps_another_argument_is_refused(mask, device):
    """Meta tensors get the check of the devices that have no kernels."""
    if device != "cpu":
        pytest.skip("the tests' copies to a device overlap nothing")
    conv = make(mask=mask, bias=mask)
    targets = new_targets(conv)
    for function, arguments in legacy_calls(conv, targets):
        names = function.__code__.co_varnames[: len(arguments)]
        unread = ("columns", "ones", "bias" if "backward" in function.__name__ else "")
        tensors = [
            k for k, a in enumerate(arguments) if torch.is_tensor(a) and names[k] not in unread
        ]
        written = [k for k in tensors if any(arguments[k] is target for target in targets)]
        for output, other, where in itertools.product(written, tensors, ("cpu", "meta")):
            if output == other:
                continue
            moved = [a.to(where) if torch.is_tensor(a) else a for a in arguments]
            first, second = arguments[output], arguments[other]
            # They share one element.
            room = first.new_ones(first.numel() + second.numel() - 1, device=where)
            moved[output] = room[: first.numel()].view_as(first)
            moved[other] = room[first.numel() - 1 :].view_as(second)
            with pytest.raises(RuntimeError, match="must have memory of its own") as error:
                function(*moved)
            assert {names[output], names[other]} <= set(re.findall(r"\w+", str(error.value)))
            assert where == "meta" or (room == 1).all()


def test_interleaved_slices_of_one_buffer_do_not_overlap():
    conv = make()
    output, grad_input, _, grad_weight, grad_bias, _ = new_targets(conv)
    both = torch.cat([conv.offset, conv.mask], 1).contiguous(memory_format=torch.channels_last)
    grad_offset, grad_mask = both.split([12, 6], 1)
    input, grad_input = torch.stack([conv.input, grad_input], 4).unbind(4)
    targets = [output, grad_input, grad_offset, grad_weight, grad_bias, grad_mask]
    results = legacy(conv.changed(lambda _: input, ["input"]), targets)
    torch.testing.assert_close(results, legacy(conv))
