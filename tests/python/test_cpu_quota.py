import pytest

from vis4d_ops._runtime import cpu_quota


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, None, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None, None),
        ("0::/\n", {"cpu.max": "290000 100000\n"}, None, 2),
        ("0::/\n", {"cpu.max": "5000 10000\n"}, None, 1),
        ("0::/a/b\n", {"a/cpu.max": "300 100", "a/b/cpu.max": "max 100"}, None, 3),
        ("0::/a/b\n", {"a/cpu.max": "800 100", "a/b/cpu.max": "400 100"}, None, 4),
        ("0::/a\n", {"b/cpu.max": "100 100"}, None, None),
        ("0::/pods/one:two\n", {"cpu.max": "200 100"}, None, 2),
        ("3:cpu,cpuacct:/docker/a\n0::/\n", version_1("cpu,cpuacct", 400000), None, 4),
        ("3:cpuacct,cpu:/a\n", version_1("cpu/a", 600000), None, 6),
        ("3:cpu:/\n", version_1("cpu", -1), None, None),
        ("3:cpuset:/a\n1:cpu:/\n", version_1("cpu/a", 100000), None, None),
        ("0::/\n", {"cpu.max": "800 100"}, "2", 2),
        ("0::/\n", {"cpu.max": "200 100"}, "16", 2),
        ("nonsense\n", {"cpu.max": "1 0"}, None, None),
        (None, {}, "2.0", 2),
        *[(None, {}, cores, None) for cores in (None, "", "0", "-1", "two", "nan", "inf")],
    ],
)
def test_the_quota(tmp_path, monkeypatch, membership, files, cores, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("CPU_CORES", raising=False)
    if cores is not None:
        monkeypatch.setenv("CPU_CORES", cores)
    assert cpu_quota.read(tmp_path) == expected
