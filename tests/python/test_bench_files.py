"""`vis4d-ops bench` loses neither a user's files nor its own results."""

import errno
import io
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from bench_runs import DATA, bench, keep_in_process

from vis4d_ops._cli.bench import accuracy, charts, run
from vis4d_ops._cli.bench.scans import Scans
from vis4d_ops._cli.errors import UsageError

pytestmark = pytest.mark.once

STORED = DATA / "bench_format_1.json"
TABLE = STORED.with_suffix(".txt").read_text()
# When timed, each file has two rows: ours, and that of plain PyTorch. Otherwise it has ours alone.
TIMING = ["--boxes", "a.npy", "--boxes", "b.npy"]
ACCURACY = ["--accuracy", *TIMING]


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path, set_threads):
    keep_in_process(monkeypatch, peers=[])
    monkeypatch.setattr(charts, "check", lambda path: None)
    monkeypatch.setattr(charts, "draw", lambda report, path: path.write_text("chart"))
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "b.npy"):
        np.save(name, [[0, 0, 4, 2, 0.0]])


def files():
    return {path.name: path.read_text() for path in Path().iterdir() if path.suffix != ".npy"}


def stored(name):
    return json.loads(Path(name).read_text())


def test_a_failed_write_keeps_the_old_file_the_chart_and_the_table(capsys, monkeypatch):
    Path("old.json").write_text("old")
    write_text = Path.write_text

    def fill_the_disk(path, text):
        write_text(path, text[:9])
        if len(text) > 9:
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    status, table, error = bench(capsys, "--show", STORED, "--json", "old.json", "--plot", "a.svg")
    assert (status, table, files()) == (2, TABLE, {"old.json": "old", "a.svg": "chart"})
    assert "--json old.json could not be written: No space left" in error


@pytest.mark.parametrize(("error", "expected"), [(ValueError, 2), (KeyboardInterrupt, 130)])
def test_a_failed_chart_keeps_the_old_one_the_json_and_the_table(
    capsys, monkeypatch, error, expected
):
    def draw(report, path):
        path.write_text("half")
        raise error

    monkeypatch.setattr(charts, "draw", draw)
    Path("old.svg").write_text("old")
    status, table, _ = bench(capsys, "--show", STORED, "--json", "a.json", "--plot", "old.svg")
    assert (status, table, files()["old.svg"]) == (expected, TABLE, "old")
    assert stored("a.json") == stored(STORED)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("source", "destination"),
    [
        *(
            (source, destination)
            for source in ("--show", "--boxes", "--image", "--peer-python")
            for destination in ("--json", "--plot")
        ),
        ("--json", "--plot"),
    ],
)
def test_no_input_is_written_over(capsys, link, source, destination):
    Path("mine.png").write_text("mine")
    if link:
        link("mine.png", "link.png")
    name = "link.png" if link else Path("mine.png").absolute()
    status, _, error = bench(capsys, source, "mine.png", destination, name)
    assert (status, files()["mine.png"]) == (2, "mine")
    assert f"would overwrite the file of {source}" in error


def test_a_python_on_the_path_and_a_file_to_come_are_not_written_over(capsys, monkeypatch):
    Path("bin").mkdir()
    Path("bin/peer").touch(0o755)
    monkeypatch.setenv("PATH", "bin")
    os.symlink("new.png", "link.json")
    assert "overwrite" in bench(capsys, "--peer-python", "peer", "--json", "bin/peer")[2]
    assert "overwrite" in bench(capsys, "--json", "link.json", "--plot", "new.png")[2]


@pytest.mark.parametrize("name", [".", "a.npy/b.json", "loop.json", "x" * 300])
def test_what_cannot_be_written_is_refused_before_the_run(capsys, name):
    os.symlink("loop.json", "loop.json")
    status, table, error = bench(capsys, *TIMING, "--json", name)
    assert (status, table) == (2, "")
    assert "must be a file that can be written" in error


def test_a_writable_file_in_a_closed_folder_is_refused_before_the_run(capsys, monkeypatch):
    def refuse(**_):
        raise PermissionError(errno.EACCES, "Permission denied")

    # Permissions themselves would not stop root, as whom tests often run.
    monkeypatch.setattr("tempfile.TemporaryDirectory", refuse)
    Path("old.json").write_text("old")
    assert bench(capsys, *TIMING, "--json", "old.json")[:2] == (2, "")


@pytest.mark.parametrize("arguments", [TIMING, ACCURACY, ["--show", STORED], ["--list"]])
@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_closed_pipe_loses_nothing(capsys, monkeypatch, name, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    # Closing the pipe flushes it, as Python's exit would, and that must not fail either.
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, name, pipe)
        status, _, error = bench(capsys, *arguments, "--json", "a.json")
    assert (status, "pipe" in error) == (0, False)
    assert arguments == ["--list"] or len(stored("a.json")["results"]) == 2


def test_streams_that_were_never_open_lose_nothing(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert len(json.loads(bench(capsys, *TIMING, "--json")[1])["results"]) == 2


def test_the_files_are_saved_before_printing_and_a_full_disk_is_an_error(capsys, monkeypatch):
    class Full(io.StringIO):
        def write(self, text):
            assert files().keys() == {"a.json", "a.svg"}
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(sys, "stdout", Full())
    status, _, error = bench(capsys, "--show", STORED, "--json", "a.json", "--plot", "a.svg")
    assert (status, "standard output can't be written: No space left" in error) == (2, True)


@pytest.fixture
def stop_after(monkeypatch):
    """Calls `stop` in place of measuring the next row."""

    def arrange(rows, stop=lambda: signal.default_int_handler(signal.SIGINT, None)):
        calls = []
        for module in (run, accuracy):

            def measure(*arguments, real=module._measure):
                calls.append(None)
                return stop() if len(calls) == rows + 1 else real(*arguments)

            monkeypatch.setattr(module, "_measure", measure)

    return arrange


@pytest.mark.parametrize(
    ("arguments", "finished", "expected"),
    [(TIMING, 2, [2]), (TIMING, 3, [2, 1]), (ACCURACY, 1, [1])],
)
def test_ctrl_c_keeps_the_finished_rows(capsys, stop_after, arguments, finished, expected):
    stop_after(finished)
    status, table, log = bench(capsys, *arguments, "--json", "a.json")
    report = stored("a.json")
    assert (status, report["incomplete"]) == (130, True)
    assert [len(result["contenders"]) for result in report["results"]] == expected
    assert arguments is ACCURACY or report["results"][0]["limit_seconds"] > 0
    assert "the run stopped early" in table
    assert bench(capsys, "--show", "a.json")[:2] == (0, table)
    # Each row was shown when it finished.
    assert sum(line.startswith("  ") for line in log.splitlines()) == finished


def test_incomplete_results_replace_no_older_file(capsys, stop_after):
    older = {"a.json": "whole", "a.incomplete.json": "older", "a.svg": "whole"}
    for name, text in older.items():
        Path(name).write_text(text)
    stop_after(1)
    log = bench(capsys, *TIMING, "--json", "a.json", "--plot", "a.svg")[2]
    assert files().items() > (older | {"a.incomplete.svg": "chart"}).items()
    assert stored("a.incomplete-2.json")["results"]
    assert "rows are in a.incomplete-2.json, and a.json is unchanged" in log


def test_ctrl_c_before_the_first_row_writes_nothing(capsys, stop_after):
    stop_after(0)
    assert (*bench(capsys, *TIMING, "--json", "a.json")[:2], files()) == (130, "", {})


def test_an_error_in_the_run_keeps_the_finished_rows(capsys, stop_after):
    def fail():
        raise UsageError("needs transformers")

    stop_after(2, fail)
    status, text, log = bench(capsys, *TIMING, "--json")
    assert (status, len(json.loads(text)["results"])) == (2, 1)
    assert log.endswith("needs transformers\n")


def test_kill_keeps_the_finished_rows(capsys, stop_after):
    # Calling the handler, and not sending the signal, spares the tests if there is none.
    stop_after(1, lambda: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None))
    with pytest.raises(SystemExit, match="143"):
        bench(capsys, *TIMING, "--json", "a.json")
    assert stored("a.json")["incomplete"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_scan_is_read_as_its_data_set_stores_it(tmp_path):
    rows = np.array([[5, -2, 0.5, 0.25, 7], [9, 1, -1, 200, 0]], "<f4")
    rows.tofile(tmp_path / "sweep.bin")
    rows[:1, :4].tofile(tmp_path / "kitti.bin")
    scans = Scans(tmp_path / "kitti.bin", tmp_path / "sweep.bin")
    assert scans.kitti_scan().tolist() == [[5, -2, 0.5, 0.25]]
    np.testing.assert_allclose(scans.ten_sweeps()[:2, :4], rows[:, :4], atol=0.1)


@pytest.mark.parametrize("mistake", ["missing", "empty", "text", "cut", "float64", "nuscenes"])
def test_a_file_that_is_no_kitti_scan_is_refused(tmp_path, mistake):
    scan = np.random.default_rng(0).uniform([1, -9, -2, 0], [50, 9, 1, 1], (20, 4))
    contents = {
        "empty": b"",
        "text": b"1.0 2.0 3.0 0.5\n" * 4,
        "cut": scan.astype("<f4").tobytes()[:-4],
        "float64": scan.tobytes(),
        "nuscenes": np.column_stack([scan, np.arange(20)]).astype("<f4").tobytes(),
    }
    if mistake in contents:
        (tmp_path / "scan.bin").write_bytes(contents[mistake])
    with pytest.raises(UsageError, match=r"scan\.bin"):
        Scans(tmp_path / "scan.bin").kitti_scan()
