"""NumPy, JAX and other DLPack arrays."""

import ctypes
import tracemalloc

import numpy as np
import pytest
import torch
from calls import LEGACY, PUBLIC, assert_same
from inputs import FLOATS, rectangles

import vis4d_ops
from vis4d_ops._runtime.arrays import _borrow
from vis4d_ops._testing.cases import outcome

CALLS = PUBLIC | LEGACY
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read_only(array):
    array.flags.writeable = False
    return array


def backwards(array):
    return np.flip(np.flip(array).copy())


def packed(array):
    """A field of records, whose strides and address are no multiple of its elements' size."""
    records = np.zeros(array.shape, [("flag", "u1"), ("number", array.dtype)])
    records["number"] = array
    return records["number"]


VIEWS = {
    "plain": lambda array: array,
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "negative strides": backwards,
    "read-only, one negative stride": lambda array: read_only(array[::-1].copy()[::-1]),
}
COPIES = {"big-endian": lambda array: array.astype(array.dtype.newbyteorder()), "packed": packed}


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("layout", VIEWS | COPIES)
@pytest.mark.parametrize("name", CALLS)
def test_numpy_in_gives_numpy_out(name, layout):
    case = CALLS[name]
    results = case.call(*((VIEWS | COPIES)[layout](t.numpy()) for t in case.make(0)))
    results = results if isinstance(results, tuple) else [results]
    assert all(type(result) is np.ndarray and result.flags.writeable for result in results)
    assert_same(list(map(torch.from_numpy, results)), outcome(case.call, case.make(0)))


@pytest.mark.parametrize("layout", VIEWS)
def test_numpy_is_read_where_it_lies(layout):
    many = VIEWS[layout](np.tile(rectangles(100).numpy(), (2000, 1)))
    assert np.shares_memory(_borrow(many).numpy(), many)
    tracemalloc.start()
    try:
        vis4d_ops.box_iou_rotated(many[:1], many)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < many.nbytes / 10


def test_broadcast_and_empty_arrays():
    box = rectangles(1).numpy()
    assert vis4d_ops.box_iou_rotated(np.broadcast_to(box, (3, 5)), box).tolist() == [[1]] * 3
    assert vis4d_ops.box_iou_rotated(box[:0][::-1], box).shape == (0, 1)


@pytest.mark.parametrize("name", PUBLIC)
def test_jax_in_gives_jax_out(name):
    jax = pytest.importorskip("jax")
    case = PUBLIC[name]
    arrays = [jax.numpy.asarray(tensor.numpy()) for tensor in case.make(0)]
    assert _borrow(arrays[0]).data_ptr() == arrays[0].unsafe_buffer_pointer()
    results = outcome(case.call, arrays)
    for result, expected in zip(results, outcome(case.call, case.make(0)), strict=True):
        assert isinstance(result, jax.Array)
        assert np.array_equal(result, expected)


def test_jax_in_bfloat16():
    jax = pytest.importorskip("jax")
    case = PUBLIC["deform_conv2d"]
    result = case.call(*(jax.numpy.asarray(t.numpy(), "bfloat16") for t in case.make(0)))
    assert result.dtype == "bfloat16"
    expected = case.call(*(tensor.bfloat16() for tensor in case.make(0)))
    assert np.array_equal(result.astype("float32"), expected.float())


def test_an_array_of_no_known_library_gives_a_tensor():
    boxes = rectangles(5)
    foreign = OnlyDLPack(backwards(boxes.numpy())), OnlyDLPack(boxes.bfloat16())
    expected = vis4d_ops.box_iou_rotated(boxes, boxes.bfloat16())
    assert_same(vis4d_ops.box_iou_rotated(*foreign), expected)


def test_a_tensor_among_arrays_keeps_its_gradient():
    case = PUBLIC["ms_deform_attn"]
    value, *others = case.make(0)
    arrays = [backwards(tensor.numpy()) for tensor in others]
    assert_same(
        outcome(lambda value: case.call(value, *arrays), [value.requires_grad_()]),
        outcome(case.call, [value, *others]),
    )


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (np.ones((2, 4)), r"boxes2 must have shape \(M, 5\) .*, got \(2, 4\)"),
        (np.ones((2, 4))[::-1], r"boxes2 must have shape \(M, 5\) .*, got \(2, 4\)"),
        (np.ones((2, 5), np.int64)[::-1], "boxes2 must have dtype .*, got int64"),
        (np.ones((2, 5), np.uint8)[::-1], "boxes2 must have dtype .*, got uint8"),
        (np.ones((2, 5), object), "can't read this ndarray of dtype object"),
        (np.full((2, 5), "1"), "can't read this ndarray of dtype <U1"),
        (np.ma.masked_less(np.eye(5), 1), "can't read this MaskedArray .*: it has masked elements"),
    ],
)
def test_bad_arrays(boxes, message):
    with pytest.raises(RuntimeError, match=message):
        vis4d_ops.box_iou_rotated(np.ones((1, 5)), boxes)


def test_a_tensor_among_reversed_arrays_goes_through_the_dispatcher():
    boxes = rectangles(4)
    negated_twice = torch.complex(boxes, -boxes).conj().imag
    result = vis4d_ops.box_iou_rotated(backwards(boxes.numpy()), negated_twice)
    assert np.array_equal(result, vis4d_ops.box_iou_rotated(boxes, boxes))
    with pytest.raises(RuntimeError, match="boxes2"):
        vis4d_ops.box_iou_rotated(backwards(boxes.numpy()), boxes.tolist())


def test_attention_with_a_list_of_shapes_copies_no_reversed_array(monkeypatch):
    monkeypatch.delattr("vis4d_ops._runtime.arrays._in_true_order")
    value, shapes, *samples = tensors = PUBLIC["ms_deform_attn"].make(0)
    arrays = [backwards(tensor.numpy()) for tensor in (value, *samples)]
    result = vis4d_ops.ms_deform_attn(arrays[0], shapes.tolist(), *arrays[1:])
    assert np.array_equal(result, vis4d_ops.ms_deform_attn(*tensors))


def test_the_drop_in_takes_an_array_that_has_nothing_but_dlpack():
    case = LEGACY["legacy_nms_rotated"]
    assert_same(case.call(*map(OnlyDLPack, case.make(0))), case.call(*case.make(0)))


def test_a_jax_tracer_is_refused():
    jax = pytest.importorskip("jax")
    with pytest.raises(RuntimeError, match="it holds no data"):
        jax.jit(vis4d_ops.box_iou_rotated)(np.ones((1, 5)), np.ones((1, 5)))


@pytest.mark.parametrize("layout", ["plain", "read-only", "negative strides"])
@pytest.mark.parametrize("name", [name for name, case in CALLS.items() if case.derivatives])
def test_an_array_that_is_changed_before_the_backward_pass_keeps_the_gradient(name, layout):
    case = CALLS[name]
    first, *others = case.make(0)
    memory = [(backwards if "negative" in layout else np.array)(t.numpy()) for t in others]
    arrays = [read_only(array[:]) if "read-only" in layout else array for array in memory]

    def then_change_them(leaf):
        result = case.call(leaf, *arrays)
        for array in memory:
            array //= 2
        return result

    expected = outcome(case.call, [first.requires_grad_(), *others])
    assert_same(outcome(then_change_them, [first]), expected)


class DLTensor(ctypes.Structure):
    _fields_ = (
        *(("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("ndim", ctypes.c_int32)),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *(("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p), ("offset", ctypes.c_uint64)),
    )


DELETER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
OWNER = (("context", ctypes.c_void_p), ("deleter", DELETER))


class Unversioned(ctypes.Structure):
    NAME = b"dltensor"
    _fields_ = (("tensor", DLTensor), *OWNER)


class Versioned(ctypes.Structure):
    NAME = b"dltensor_versioned"
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        *OWNER,
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class Producer:
    """The rows of a tensor after its first, by a byte_offset. With a version, it is read-only."""

    def __init__(self, tensor, version):
        self.tensor, self.version = tensor, version
        self.sizes = (ctypes.c_int64 * 2)(len(tensor) - 1, 5)
        self.given, self.released = [], []
        self.deleter = DELETER(self.released.append)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, stream=None, **options):
        if options and not self.version:
            raise TypeError("unexpected keyword argument")
        if self.version and options.get("max_version") is None:
            raise BufferError("a read-only array needs a versioned capsule")
        code, size = 4 if self.tensor.dtype == torch.bfloat16 else 2, self.tensor.itemsize
        shape = ctypes.addressof(self.sizes)
        view = DLTensor(self.tensor.data_ptr(), (1, 0), 2, code, 8 * size, 1, shape, None, 5 * size)
        managed = (
            Versioned(self.version, None, self.deleter, 1, view)
            if self.version
            else Unversioned(view, None, self.deleter)
        )
        self.given.append(managed)
        arguments = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(("PyCapsule_New", ctypes.pythonapi))
        return new(ctypes.addressof(managed), managed.NAME, None)


@pytest.mark.parametrize("version", [None, (1, 0), (1, 9)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_capsule_with_an_offset_is_read_where_it_lies_and_released_once(dtype, version):
    boxes = rectangles(6).to(dtype)
    producer = Producer(boxes, version)
    assert _borrow(producer).data_ptr() == boxes[1:].data_ptr()
    result = vis4d_ops.box_iou_rotated(producer, boxes)
    assert_same(result, vis4d_ops.box_iou_rotated(boxes[1:], boxes))
    assert sorted(producer.released) == sorted(map(ctypes.addressof, producer.given))


def test_a_capsule_of_an_unknown_version_is_refused():
    with pytest.raises(RuntimeError, match="it uses DLPack 2"):
        vis4d_ops.box_iou_rotated(Producer(rectangles(6), (2, 0)), rectangles(2))
