import errno

import pytest

import dynops
from dynops.cli.io.outputs import writing
from tests.support import needs_posix


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space"), dynops.Error), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_every_old_file_and_nothing_else(tmp_path, failure, seen):
    def fail(path):
        with writing(path) as file:
            file.write(b"half")
            raise failure

    first = tmp_path / "a.npy"
    first.write_bytes(b"old")
    for path in (first, tmp_path / "b.png"):
        with pytest.raises(seen):
            fail(path)
    assert [(path, path.read_bytes()) for path in tmp_path.iterdir()] == [(first, b"old")]


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "a.npy").write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(dynops.Error, match="it is read-only"), writing(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"old"


@needs_posix
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.npy").symlink_to(tmp_path / "real.npy")
    with writing(tmp_path / "link.npy") as file:
        file.write(b"new")
    assert (tmp_path / "real.npy").read_bytes() == b"new"
