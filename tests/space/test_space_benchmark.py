import fcntl
import sys

import benchmark_report
from benchmark_run import Run, SharedRun

# Stands in for the benchmark. Its child, like a contender's process, holds a lock while it lives.
STAND_IN = """
import fcntl, os, signal, sys
lock, workload, _, results = sys.argv[1:]
if workload == "fails":
    sys.exit("no such workload")
if workload == "stops":
    with open(results, "w") as file:
        file.write('{"incomplete": true}')
    sys.exit("out of memory")
if workload == "hangs":
    if os.fork() == 0:
        held = open(lock, "w")
        fcntl.flock(held, fcntl.LOCK_EX)
        print("[#...] 1/3 hangs: a peer", file=sys.stderr, flush=True)
    signal.pause()
with open(results, "w") as file:
    file.write('{"results": "%s"}' % workload)
"""


def stand_in(folder):
    return [sys.executable, "-S", "-c", STAND_IN, str(folder / "lock")]


def test_the_deadline_kills_every_process_and_keeps_what_finished(tmp_path):
    run = Run(["quick", "hangs", "never"], seconds=1.5, command=stand_in(tmp_path))
    assert run.finished.wait(30)
    assert run.reports == [{"results": "quick"}]
    assert run.problems == ["Stopped at the limit of 1.5 seconds."]
    assert (run.step, run.fraction) == ("hangs: a peer", 1.25 / 3)
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_failure_is_told_and_the_rest_still_runs(tmp_path):
    run = Run(["fails", "quick"], command=stand_in(tmp_path))
    assert run.finished.wait(30)
    assert run.reports == [{"results": "quick"}]
    assert run.problems == ["fails failed with status 1: no such workload"]


def test_a_run_that_stops_early_shows_its_rows_and_the_reason(tmp_path):
    run = Run(["stops"], command=stand_in(tmp_path))
    assert run.finished.wait(30)
    assert run.reports == [{"incomplete": True}]
    assert run.problems == ["stops failed with status 1: out of memory"]


def test_a_second_visitor_joins_the_run_that_is_under_way(tmp_path):
    shared, options = SharedRun(), {"seconds": 0.3, "command": stand_in(tmp_path)}
    first, joined = shared.start_or_join(["hangs"], **options)
    assert not joined
    assert shared.start_or_join(["quick"], **options) == (first, True)
    assert first.finished.wait(30)
    second, joined = shared.start_or_join(["quick"], **options)
    assert second is not first
    assert not joined
    assert second.finished.wait(30)


def test_wrong_and_failed_contenders_are_marked():
    def row(name, median, wrong=0, error=None):
        check = median and {"checked": 100, "wrong": wrong, "max_error": 0.25 * wrong}
        seconds = median and {"median": median}
        return {"contender": name, "seconds": seconds, "check": check, "error": error}

    rows = [row("vis4d-ops", 2e-4), row("sloppy", 0.05, wrong=2), row("gone", None, error="<lost>")]
    machine = dict.fromkeys(["processor", "instruction_set", "threads", "torch"], "?")
    result = {"workload": "nms-2k", "description": "", "contenders": rows}
    reports = [{"environment": machine, "results": [result]}]
    table = benchmark_report.table(reports)
    assert "2 of 100 out of tolerance" in table
    assert "failed: &lt;lost&gt;" in table
    labels = benchmark_report.chart(reports).data[0].text
    assert labels == ("200 µs", "50.0 ms (250\N{MULTIPLICATION SIGN})")
