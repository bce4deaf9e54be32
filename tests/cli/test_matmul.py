import numpy as np
import pytest

import dynops
from dynops.cli.matrices import read_array
from tests.support import assert_same_bits, python, random


def matmul(folder, *arguments, **options):
    return python("-m", "dynops", "matmul", "a.npy", "b.npy", *arguments, cwd=folder, **options)


def test_files_in_and_a_file_out(tmp_path):
    a, b = random((5, 30), "float16"), np.asfortranarray(random((7, 30), ">f4"))
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    matmul(tmp_path, "--transpose-b", "--out-dtype", "float16", "-o", "c.npy")
    assert_same_bits(np.load(tmp_path / "c.npy"), dynops.matmul(a, b.T, out_dtype="float16"))
    assert "30 columns, but b has 7 rows" in matmul(tmp_path, check=False).stderr


@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_what_needs_the_dtype_flag(tmp_path, dtype):
    for name in ("a.npy", "b.npy"):
        np.save(tmp_path / name, np.ones((2, 2), dtype=random(1, dtype).dtype))
    refused = matmul(tmp_path, check=False)
    assert (refused.returncode, "--dtype" in refused.stderr) == (1, True)
    assert "[[2 2]\n [2 2]]" in matmul(tmp_path, "--dtype", "bfloat16").stdout


def test_saved_bfloat16_weights_leave_float32_activations_alone(tmp_path):
    a, b = random((2, 9)), random((9, 4), "bfloat16")
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    matmul(tmp_path, "--dtype", "bfloat16", "-o", "c.npy")
    assert_same_bits(np.load(tmp_path / "c.npy"), dynops.matmul(a, b))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda good: good[:-1], "may be truncated"),
        (lambda good: good.replace(b"(2, 2), }" + b" " * 12, b"(2, 2000000000000), }"), "needs 29"),
        (lambda good: good.replace(b"'<f8'", b"'|O' "), "never loaded"),
        (lambda good: good.replace(b"(2, 2), } ", b"(2, -2), }"), "as .npy"),
        (lambda good: good.replace(b"(2, 2)", b"(2, 2 "), "as .npy"),
        (lambda good: good[:20], "as .npy"),
        (lambda good: b"1,2\n3,4\n", "as .npy"),
        (lambda good: b"", "as .npy"),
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
