import os
import stat

import pytest

from vis4d_ops._runtime.files import replacing

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and permissions")


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def write_half():
        with replacing(tmp_path / "results") as temporary:
            temporary.write_text("ne")
            raise failure

    (tmp_path / "results").write_text("old")
    with pytest.raises(failure):
        write_half()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results": "old"}


@posix_only
def test_a_link_and_the_permissions_stay(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o640


@posix_only
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as target:
        target.write_text("new")
    assert os.read(reader, 9) == b"new"
    os.close(reader)
