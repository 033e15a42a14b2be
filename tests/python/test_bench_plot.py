"""`vis4d-ops bench --plot`."""

import json
import re
import sys

import pytest
from bench_runs import DATA, bench

pytestmark = pytest.mark.once
pytest.importorskip("matplotlib")

SPEED, ACCURACY = DATA / "bench_format_1.json", DATA / "bench_accuracy_1.json"


@pytest.fixture
def words(capsys, tmp_path):
    """Those of a report's chart. An SVG has each in a comment before its outline."""

    def draw(report):
        (tmp_path / "a.json").write_text(json.dumps(report))
        assert bench(capsys, "--show", tmp_path / "a.json", "--plot", tmp_path / "a.svg")[0] == 0
        return re.findall(r"<!-- (.*?) -->", (tmp_path / "a.svg").read_text("utf-8"))

    return draw


@pytest.mark.parametrize(
    ("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")]
)
def test_the_suffix_picks_the_format_and_the_bytes_repeat(capsys, tmp_path, name, start):
    pictures = []
    for _ in range(2):
        assert bench(capsys, "nms-2k", "--show", SPEED, "--plot", tmp_path / name)[0] == 0
        pictures.append((tmp_path / name).read_bytes())
    assert pictures[0].startswith(start)
    assert pictures[0] == pictures[1]


def test_peers_are_set_beside_ours_and_wrong_ones_marked(words):
    shown = words(json.loads(SPEED.read_text()))
    assert {"373 µs", "PyTorch3D", "2,600x", "mmcv", "1,100x"} <= set(shown)
    assert [word for word in shown if "all results" in word] == [
        "&lt;1% of all results off, by up to 0.03"
    ]


def test_failures_and_a_workload_without_peers(words):
    report = json.loads(SPEED.read_text())
    failed, alone = report["results"]
    failed["contenders"][0] |= {"seconds": None, "check": None, "error": "out of $memory$"}
    del alone["contenders"][1:]
    assert {"failed: out of $memory$", "973 ms", "no peer ran"} <= set(words(report))


def test_accuracy_is_drawn(words):
    shown = words(json.loads(ACCURACY.read_text()))
    assert {"3d-detection", "PyTorch3D 0.7.4", "16%", "0.17", "Rotated IoU"} <= set(shown)


def test_without_matplotlib_nothing_is_measured(capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    status, output, error = bench(capsys, "--plot", tmp_path / "a.png")
    assert (status, output, list(tmp_path.iterdir())) == (2, "", [])
    assert error.startswith("vis4d-ops bench: --plot needs `pip install vis4d-ops[plot]`")


@pytest.mark.parametrize("stored", [SPEED, ACCURACY], ids=["speed", "accuracy"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r'"vis4d-ops-\w+"', '"another-tool"'),
        (r'"operator"', '"other"'),
        (r'"version": "0.1.0",\s+"torch"', '"version": 1, "torch"'),
        (r'"(median|pairs)": [\d.]+', r'"\1": -1'),
        (r'"max_error": [\d.e-]+', '"max_error": NaN'),
        (r'(?s)"results": .*', '"results": []}'),
        (r'(?s)"results": .*', ""),
    ],
)
def test_damaged_results_are_refused(capsys, tmp_path, stored, old, new):
    (tmp_path / "a.json").write_text(re.sub(old, new, stored.read_text()))
    status, _, error = bench(capsys, "--show", tmp_path / "a.json", "--plot", tmp_path / "a.svg")
    assert status == 2
    assert "expected results that" in error
