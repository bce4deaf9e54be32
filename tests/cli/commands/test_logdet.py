import numpy as np
import pytest

import dynops
from tests.support import assert_same_bits, python, random


def logdet(folder, *arguments, **options):
    return python("-m", "dynops", "logdet", *arguments, cwd=folder, **options)


def test_csv_with_a_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"\xef\xbb\xbf1,2\r\n3,4\r\n")
    assert logdet(tmp_path, "a.csv").stdout.startswith("sign -1, log 0.693147")


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("out.npy", np.load),
        ("out.npz", lambda path: np.load(path).values()),
        ("out.csv", lambda path: np.loadtxt(path, "f4", delimiter=",", skiprows=1).T),
    ],
)
def test_a_batch_is_printed_in_part_and_saved_whole(tmp_path, name, load):
    np.save(tmp_path / "a.npy", a := random((25, 3, 3)))
    assert "and 5 more" in logdet(tmp_path, "a.npy", "-o", name).stdout
    for saved, expected in zip(load(tmp_path / name), dynops.slogdet(a), strict=True):
        assert_same_bits(saved, expected)


def test_a_matrix_that_is_not_square(tmp_path):
    (tmp_path / "a.txt").write_text("1 2 3\n4 5 6\n")
    done = logdet(tmp_path, "a.txt", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "shape (2, 3)" in done.stderr
