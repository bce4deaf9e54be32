import errno

import pytest

import dynops
from dynops.cli.outputs import write_outputs


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space"), dynops.Error), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_every_old_file_and_nothing_else(tmp_path, failure, seen):
    def fail(file):
        file.write(b"half")
        raise failure

    first, second = tmp_path / "a.npy", tmp_path / "b.png"
    first.write_bytes(b"old")
    with pytest.raises(seen):
        write_outputs({first: lambda file: file.write(b"new"), second: fail})
    assert [(path, path.read_bytes()) for path in tmp_path.iterdir()] == [(first, b"old")]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.npy").symlink_to(tmp_path / "real.npy")
    write_outputs({tmp_path / "link.npy": lambda file: file.write(b"new")})
    assert (tmp_path / "real.npy").read_bytes() == b"new"
