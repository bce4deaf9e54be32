import numpy as np
import pytest

import dynops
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
