"""The custom operators away from torch, and beside ONNX Runtime's own headers."""

import re
import subprocess
from pathlib import Path

import pytest
from inputs import run_python

runner = pytest.importorskip("vis4d_ops.onnx", exc_type=ImportError)
onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.once

CHECKOUT = Path(__file__).resolve().parents[2]
RUNTIME = CHECKOUT / "build/conda"
HEADERS = RUNTIME / "include/onnxruntime/core/session"
C_FLAGS = ["-std=c11", "-Werror", f"-I{CHECKOUT}/csrc", f"-I{CHECKOUT}/csrc/include"]
C_FLAGS += ["-isystem", HEADERS]
REAL_HEADER = "-DV4D_ONNXRUNTIME_HEADER=<onnxruntime_c_api.h>"

needs_headers = pytest.mark.skipif(not HEADERS.exists(), reason="`make conda-tools` fetches them")


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def model(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 20, "vis4d": 1]>
        nms (float[n, 5] boxes, float[n] scores) => (int64[k] keep) <double threshold = {0.4}>
        { keep = vis4d.NMSRotated(boxes, scores, threshold) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "nms.onnx")
    return tmp_path / "nms.onnx"


def test_the_manuals_example_runs_without_torch(model):
    page = (CHECKOUT / "docs/onnx.md").read_text("utf-8")
    [example] = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    script = f"import sys; sys.modules['torch'] = None\n{example}\nprint(keep.tolist())"
    run = run_python("-c", script, cwd=model.parent)
    assert run.stdout == "[1]\n", run.stderr


@needs_headers
@pytest.mark.parametrize("built_by", ["pip", "cmake"])
def test_from_c(model, tmp_path, built_by):
    by_cmake = CHECKOUT / "build/release/csrc/bindings/onnxruntime/libvis4d_ops_onnxruntime.so"
    library = Path(runner.library_path()) if built_by == "pip" else by_cmake
    if not library.exists():
        pytest.skip("`make libraries` builds it")
    source, libraries = CHECKOUT / "examples/onnxruntime/run_nms.c", RUNTIME / "lib"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    output_of("cc", *C_FLAGS, source, *linking, "-o", tmp_path / "run")
    assert output_of(tmp_path / "run", library, model).split() == ["1", "2"]


@needs_headers
def test_our_declarations_agree_with_the_real_header(tmp_path):
    ours = (CHECKOUT / "csrc/bindings/onnxruntime/abi.h").read_text()
    facts = [f'printf("%d\\n", {name});' for name in re.findall(r"(\w+) = \d", ours)]
    for struct, body in re.findall(r"struct (\w+) \{(.*?)\n\}", ours, re.DOTALL):
        for result, name, parameters in re.findall(r"([\w *]+)\(\*(\w+)\)(\(.*?\));", body, re.S):
            facts.append(f"{{ {result} (*same){parameters} = ({struct}){{0}}.{name}; }}")
            facts.append(f'printf("%zu\\n", offsetof({struct}, {name}));')
    assert len(facts) > 60
    source = tmp_path / "facts.c"
    source.write_text(
        '#include "bindings/onnxruntime/abi.h"\n#include <stdio.h>\n'
        f"int main(void) {{ {''.join(facts)} }}"
    )
    answers = []
    for choice in ([], [REAL_HEADER]):
        output_of("cc", *C_FLAGS, *choice, source, "-o", tmp_path / "facts")
        answers.append(output_of(tmp_path / "facts"))
    assert answers[0] == answers[1]
    output_of(
        "cc",
        *C_FLAGS,
        REAL_HEADER,
        "-fsyntax-only",
        *CHECKOUT.glob("csrc/bindings/onnxruntime/*.c"),
    )
