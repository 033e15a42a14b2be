import copy
import ctypes
import gc
import mmap
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from inputs import rectangles, run_python, scrambled
from torch.testing import assert_close

import vis4d_ops

runner = pytest.importorskip("vis4d_ops.onnx", exc_type=ImportError)
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

STORED = Path(__file__).parents[1] / "data" / "operators_1.onnx"
NMS = """(float[n, 5] boxes, float[n] scores, int32[n] labels) => (int64[k] keep)
    <double threshold = {0.3}> { keep = vis4d.NMSRotated(boxes, scores, threshold, labels) }"""
BOXES, SCORES, LABELS = rectangles(40), torch.linspace(0, 1, 40), torch.arange(40).int() % 2
KEPT = vis4d_ops.nms_rotated(BOXES, SCORES, 0.3, labels=LABELS)


@pytest.fixture
def write(tmp_path):
    def model(graph, version=1):
        header = f'<ir_version: 9, opset_import: ["": 20, "vis4d": {version}]>'
        onnx.save(onnx.parser.parse_model(f"{header} model {graph}"), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return model


@pytest.fixture
def nms(write):
    return runner.Session(write(NMS))


def test_it_is_a_module_that_takes_tensors_by_position_or_name(nms):
    assert isinstance(nms, torch.nn.Module)
    assert 2 < len(KEPT) < 40
    assert_close(nms(BOXES, SCORES, LABELS), KEPT)
    assert_close(nms([BOXES, (SCORES, None)], labels=LABELS, unused=None), KEPT)
    assert_close(copy.deepcopy(nms)(labels=LABELS, scores=SCORES, boxes=BOXES), KEPT)
    assert nms(BOXES[:0], SCORES[:0], LABELS[:0]).shape == (0,)


def test_it_converts_what_it_must_and_changes_no_input(nms):
    inputs = (scrambled(BOXES.double()).requires_grad_(), SCORES.half(), LABELS.long())
    before = copy.deepcopy([tensor.detach() for tensor in inputs])
    assert_close(nms(*inputs), KEPT)
    assert_close(list(inputs), before, rtol=0, atol=0)
    assert_close(nms(BOXES, (-SCORES)._neg_view(), LABELS), KEPT)


@pytest.mark.skipif(sys.platform != "linux", reason="protects pages")
def test_inputs_are_not_copied(write):
    # All but its first page is unreadable, so a copy would end the process.
    memory = mmap.mmap(-1, 64 * mmap.PAGESIZE)
    tensor = torch.frombuffer(memory, dtype=torch.float32).view(-1, 4).requires_grad_()
    tensor.data[0] = torch.tensor([1.0, 2, 3, 4])
    rest = ctypes.c_void_p(tensor.data_ptr() + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(rest, 63 * mmap.PAGESIZE, 0) == 0
    graph = "(float[n, 4] x) => (float[4] y) <int64 first = {0}> { y = Gather(x, first) }"
    assert runner.Session(write(graph))(tensor).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("element", "dtype", "fitting", "lost"),
    [
        ("float", torch.float64, [0.5, torch.nan, -torch.inf], [5400000.05, 1e39, 1e-50]),
        ("float16", torch.bfloat16, [3.0], [1e5]),
        ("bfloat16", torch.float16, [3.0], [1001.0]),
        ("int32", torch.int64, [-5], [2**31]),
        ("uint8", torch.int8, [127], [-1]),
        ("uint64", torch.int64, [2**62], [-1]),
        ("int64", torch.uint64, [2**62], [2**63]),
    ],
)
def test_a_conversion_that_loses_a_value_is_refused(write, element, dtype, fitting, lost):
    session = runner.Session(write(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}"))
    given = torch.tensor(fitting, dtype=dtype)
    assert_close(session(given).to(dtype), given, rtol=0, atol=0, equal_nan=True)
    for value in lost:
        with pytest.raises(RuntimeError, match=f"x has values that don't fit .*{dtype} inputs"):
            session(torch.tensor([*fitting, value], dtype=dtype))


@pytest.mark.once
@pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has only allow_tf32")
def test_tf32_follows_either_of_torchs_settings():
    program = """if True:
        import torch
        from vis4d_ops.onnx._session import _allows_tf32
        seen = [_allows_tf32()]
        torch.backends.fp32_precision = "tf32"
        seen.append(_allows_tf32())
        torch.backends.cuda.matmul.fp32_precision = "ieee"
        seen.append(_allows_tf32())
        torch.backends.cuda.matmul.allow_tf32 = True
        print(*seen, _allows_tf32())"""
    run = run_python("-c", program)
    assert run.stdout.split() == ["False", "True", "False", "True"], run.stderr


def test_results_are_the_callers_own(write):
    graph = """(float[n] x)
        => (float[n] x, float[n] same, float[1] fixed, bool[n] low, bfloat16[n] b)
        <float[1] fixed = {7}> { same = Identity(x) low = Less(x, fixed) b = Cast<to = 16>(x) }"""
    session, x = runner.Session(write(graph)), torch.tensor([1.0, 9])
    expected = (x.clone(), x.clone(), torch.tensor([7.0]), x < 7, x.bfloat16())
    for result in session(x):
        result.zero_()
    results = session(x)
    session(x + 1)
    del session
    gc.collect()
    assert_close(results, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.once
def test_a_forked_child_can_drop_a_session(write):
    script = f"""import os, signal, time, vis4d_ops.onnx
session = vis4d_ops.onnx.Session({str(write(NMS))!r}, threads=3)
time.sleep(0.3)
if os.fork():
    print(os.wait()[1])
else:
    signal.alarm(20)
    del session
    os._exit(0)"""
    assert run_python("-c", script).stdout == "0\n"


def test_calls_from_many_threads(write):
    graph = "(float[n, 5] a) => (float[n, n] iou) { iou = vis4d.BoxIoURotated(a, a) }"
    boxes = rectangles(300)
    expected = vis4d_ops.box_iou_rotated(boxes, boxes)
    for threads in (1, 3):
        session = runner.Session(write(graph), threads=threads)
        with ThreadPoolExecutor(4) as pool:
            assert all(torch.equal(iou, expected) for iou in pool.map(session, [boxes] * 12))


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((BOXES, SCORES), {"label": LABELS}, "label is no input. The model's inputs are boxes, sc"),
        ((BOXES, SCORES), {}, "got no labels"),
        ((BOXES, SCORES, LABELS, 0.5), {}, "got 4 arguments"),
        ((BOXES, SCORES, LABELS), {"boxes": BOXES}, "boxes is given twice"),
        ((BOXES[:, :4], SCORES, LABELS), {}, r"boxes must have shape \(any, 5\), got \(40, 4\)"),
        ((BOXES[0], SCORES, LABELS), {}, r"boxes must have shape \(any, 5\), got \(5,\)"),
        ((BOXES, SCORES[1:], LABELS), {}, r"nms_rotated: scores must have shape .*got \(39"),
        ((BOXES.long(), SCORES, LABELS), {}, "boxes must be torch.float32, got torch.int64"),
        ((BOXES, SCORES, SCORES), {}, "labels must be torch.int32, got torch.float32"),
        ((BOXES, SCORES, LABELS.long() << 32), {}, "labels has values that don't fit"),
        ((BOXES.numpy(), SCORES, LABELS), {}, "boxes must be a dense tensor, got ndarray"),
        ((BOXES.to("meta"), SCORES, LABELS), {}, "on the CPU or on one GPU, got meta"),
    ],
)
def test_a_wrong_argument(nms, arguments, named, message):
    with pytest.raises(RuntimeError, match=message):
        nms(*arguments, **named)
    assert_close(nms(BOXES, SCORES, LABELS), KEPT)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('BoxIoURotated<mode = "ciou">(x, x)', "knows no mode 'ciou'"),
        (f'BoxIoURotated<mode = "{"x" * 99}">(x, x)', "knows no mode"),
        ("BoxIoURotated<mode = 1>(x, x)", "mode must be a string"),
        ("BoxIoURotated<aligned = 1.0>(x, x)", "aligned must be an integer"),
        ("DeformConv<strides = 2>(x, x, x)", "strides must (be a list of|hold 2) integers"),
        ("BoxIoU3D(x, x)", r"boxes1 must have shape \(N, 8, 3\)"),
        ("BoxCorners(x, x, x)", "centers must have shape"),
        ("DeformConv<strides = [1]>(x, x, x)", "strides must hold 2 integers, got 1"),
        ("DeformConv<pads = [1, 1, 0, 1]>(x, x, x)", "pads must be the same"),
        ("DeformConv(x, x, x)", "input must have shape"),
        ("MultiScaleDeformableAttention(x, x, x, x)", "value must have shape"),
        ("Unknown(x)", "doesn't load"),
    ],
)
def test_a_wrong_node(write, node, message):
    with pytest.raises(RuntimeError, match=message):
        runner.Session(write(f"(float[n, 5] x) => (float[a, b] y) {{ y = vis4d.{node} }}"))(BOXES)


def test_a_threshold_must_be_a_double(write):
    with pytest.raises(RuntimeError, match="iou_threshold must be one float64"):
        runner.Session(write(NMS.replace("double", "float")))(BOXES, SCORES, LABELS)


def test_a_damaged_missing_or_later_file(write, tmp_path):
    path, whole = tmp_path / "damaged.onnx", STORED.read_bytes()
    for damaged in (b"", b"version 1\noid sha256:0\n", whole[:9], whole[: len(whole) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(RuntimeError, match=r"damaged\.onnx is damaged, or no ONNX model"):
            runner.Session(path)
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        runner.Session(tmp_path / "absent.onnx")
    with pytest.raises(RuntimeError, match=r"needs version 2 of the domain vis4d.*Upgrade"):
        runner.Session(write(NMS, version=2))


def test_a_runtime_without_the_standard_convolution_gets_ours(write, monkeypatch):
    real = onnxruntime.InferenceSession

    def older(source, *arguments, **options):
        if isinstance(source, str):
            raise onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented("DeformConv(19)")
        assert onnx.load_from_string(source).graph.node[0].domain == "vis4d"
        return real(source, *arguments, **options)

    path = write(
        """(float[1, 1, 5, 5] x, float[1, 18, 3, 3] offset) => (float[1, 1, 3, 3] y)
        { y = DeformConv(x, w, offset) }"""
    )
    model, weight = onnx.load(path), torch.randn(1, 1, 3, 3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    monkeypatch.setattr(onnxruntime, "InferenceSession", older)
    x, offset = torch.randn(1, 1, 5, 5), torch.randn(1, 18, 3, 3)
    assert torch.equal(runner.Session(path)(x, offset), vis4d_ops.deform_conv2d(x, offset, weight))


def test_a_missing_library_says_how_to_build_it(write, monkeypatch, tmp_path):
    monkeypatch.setattr(
        vis4d_ops._runtime.shared_libraries, "library_path", lambda name: tmp_path / name
    )
    with pytest.raises(RuntimeError, match="To build them, run `pip install"):
        runner.Session(write(NMS))


def test_without_the_extra_the_import_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "vis4d_ops.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"needs onnxruntime.*'vis4d-ops\[onnx\]'"):
        __import__("vis4d_ops.onnx")


@pytest.mark.parametrize("listed", [[], ["CUDAExecutionProvider"]], ids=["absent", "broken"])
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_it_says_so_when_the_cuda_provider_is_missing(nms, monkeypatch, listed):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this runtime has it")
    # First, as it imports modules that look at torch.cuda.Stream.
    with torch._subclasses.FakeTensorMode():
        boxes = torch.empty(40, 5, device="cuda")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(cuda_stream=1))
    with pytest.raises(RuntimeError, match="need ONNX Runtime's CUDAExecutionProvider"):
        nms(boxes, SCORES, LABELS)


def test_a_gpu_run_is_ordered_between_torchs_work(nms, monkeypatch):
    events = []

    def stream(name):
        def wait(other):
            events.append(f"{name} waits for {other.name}")

        def finish():
            events.append(f"{name} finishes")

        return SimpleNamespace(name=name, cuda_stream=1234, wait_stream=wait, synchronize=finish)

    def start(path, providers, threads):
        events.append((providers[0][1]["device_id"], providers[0][1]["user_compute_stream"]))
        return SimpleNamespace(get_providers=lambda: [providers[0][0]])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream("ours"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream("torch"))
    monkeypatch.setattr(runner._runtime, "start", start)
    monkeypatch.setattr(nms, "_run", lambda *arguments: events.append("run"))
    for _ in range(2):
        nms._run_on_gpu([], torch.device("cuda:1"))
    assert events == [(1, "1234"), *["torch finishes", "run", "torch waits for ours"] * 2]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="needs onnxruntime-gpu",
)
def test_cuda_tensors_on_a_busy_stream(nms):
    boxes, scores, labels = (tensor.cuda() for tensor in (BOXES, SCORES, LABELS))
    late = torch.zeros_like(boxes)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert_close(nms(late.copy_(boxes), scores, labels), KEPT.cuda())


def test_a_stored_model_of_version_1_gives_its_stored_answers(tmp_path):
    session = runner.Session(shutil.copy(STORED, tmp_path))
    stored = {name: torch.from_numpy(a) for name, a in np.load(STORED.with_suffix(".npz")).items()}
    results = session(**{name: stored[name] for name in session.input_names})
    assert_close(results, {name: stored[name] for name in stored.keys() - session.input_names})
    assert len({node.op_type for node in onnx.load(STORED).graph.node if node.domain}) == 10
