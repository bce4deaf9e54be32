import zipfile

import numpy as np
import pytest

import dynops
from dynops.cli.io.matrices import read_array
from tests.support import assert_same_bits


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda good: good[:-1], "may be truncated"),
        (lambda good: good.replace(b"(2, 2), }" + b" " * 12, b"(2, 2000000000000), }"), "needs 29"),
        (lambda good: good.replace(b"'<f8'", b"'|O' "), "never loaded"),
        (lambda good: good.replace(b"(2, 2), } ", b"(2, -2), }"), "header is damaged"),
        (lambda good: good.replace(b"(2, 2)", b"(2, 2 "), "header is damaged"),
        (lambda good: good[:20], "header is damaged"),
        (lambda good: b"1,2\n3,4\n", "header is damaged"),
        (lambda good: b"", "header is damaged"),
    ],
)
def test_damaged_files(tmp_path, damage, words):
    path = tmp_path / "a.npy"
    np.save(path, np.eye(2))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dynops.Error, match=words):
        read_array(path)


@pytest.mark.parametrize("array", [np.ones((0, 3)), np.array(2.5), np.arange(6.0).reshape(2, 3).T])
def test_unusual_shapes(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert_same_bits(read_array(tmp_path / "a.npy"), array)


def test_a_conversion_that_overflows_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", [100_000])
    with pytest.raises(dynops.Error, match="too large for --dtype float16"):
        read_array(tmp_path / "a.npy", "float16")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(tmp_path, save):
    a = np.arange(6.0).reshape(2, 3).T
    save(tmp_path / "one.npz", a)
    save(tmp_path / "two.npz", left=a, right=a.T, things=np.array([{}]))
    assert_same_bits(read_array(tmp_path / "one.npz"), a)
    assert_same_bits(read_array(tmp_path / "two.npz:right"), a.T)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "one.npz").read_bytes()[:-30])
    for name, words in [
        ("two.npz", "holds 'left', 'right', 'things'"),
        ("one.npz:other", "holds 'arr_0'"),
        ("two.npz:things", "never loaded"),
        ("cut.npz", "damaged"),
    ]:
        with pytest.raises(dynops.Error, match=words):
            read_array(tmp_path / name)


def test_a_workbook_is_not_taken_for_an_archive_of_arrays(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("sheet1.xml", "")
    with pytest.raises(dynops.Error, match="save it as CSV"):
        read_array(tmp_path / "a.xlsx")
