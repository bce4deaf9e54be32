"""The library loaded into this Python process. It must give the bits that Python's calls give."""

import ctypes
from ctypes import byref, c_bool, c_int64, c_uint64, c_void_p

import numpy as np
import pytest

import dynops
from dynops.bindings.acl import building
from dynops.bindings.acl.tensors import DTYPES
from tests.support import assert_same_bits, random, spread_out

TO_DEVICE, TO_HOST = 1, 2


class Program:
    def __init__(self):
        self.library = ctypes.CDLL(building.library())
        self.library.aclCreateTensor.restype = c_void_p
        self.library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        self.pointers, self.tensors = [], []

    def call(self, name, *arguments):
        words = (c_int64(each) if type(each) is int else each for each in arguments)
        assert getattr(self.library, name)(*words) == 0, self.library.aclGetRecentErrMsg()

    def allocate(self, nbytes):
        self.pointers.append(pointer := c_void_p())
        self.call("aclrtMalloc", byref(pointer), nbytes, 0)
        return pointer

    def upload(self, array):
        """With the same strides and offset. Gives the tensor, and a way to copy it back."""
        base = array if array.base is None else array.base
        start, nbytes, pointer = base.ctypes.data, base.nbytes, self.allocate(base.nbytes)
        self.call("aclrtMemcpy", pointer, nbytes, start, nbytes, TO_DEVICE)
        axes, size = c_int64 * array.ndim, array.itemsize
        tensor = self.library.aclCreateTensor(
            *(axes(*array.shape), c_uint64(array.ndim), DTYPES.index(array.dtype.name)),
            *(
                axes(*(s // size for s in array.strides)),
                c_int64((array.ctypes.data - start) // size),
            ),
            *(0, byref(c_int64(base.size)), c_uint64(1), pointer),
        )
        self.tensors.append(c_void_p(tensor))
        return self.tensors[-1], lambda: self.call(
            "aclrtMemcpy", start, nbytes, pointer, nbytes, TO_HOST
        )

    def run(self, name, inputs, out, *attributes):
        """Returns the size of the workspace."""
        tensors = [None if array is None else self.upload(array)[0] for array in inputs]
        (result, download), size, executor = self.upload(out), c_uint64(), c_void_p()
        self.call(
            f"{name}GetWorkspaceSize", *tensors, result, *attributes, byref(size), byref(executor)
        )
        workspace = self.allocate(size.value) if size.value else None
        self.call("aclrtMemset", workspace, size, 0xFF, size)
        self.call(name, workspace, size, executor, None)
        download()  # which waits
        self.call("aclrtSynchronizeStream", None)
        return size.value


@pytest.fixture
def program(capsys):
    program = Program()
    program.call("aclInit", None)
    yield program
    for name, items in {"aclDestroyTensor": program.tensors, "aclrtFree": program.pointers}.items():
        for item in items:
            program.call(name, item)
    program.call("aclFinalize")
    assert "leaked" not in capsys.readouterr().err


@pytest.mark.parametrize("return_complex", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_each_row_of_the_stft_table(program, dtype, return_complex):
    x, window, onesided = random((2, 500), dtype), random(48, dtype), dtype.startswith("f")
    options = {"normalized": True, "onesided": onesided, "return_complex": return_complex}
    expected = dynops.stft(x, 64, 10, 48, window, center=False, **options)
    out = np.zeros(expected.shape, expected.dtype)
    program.run("aclStft", [spread_out(x), window], out, 64, 10, 48, *map(c_bool, options.values()))
    assert_same_bits(out, expected)


def test_strided_logdet_with_more_than_eight_axes(program):
    a = spread_out(random((2, 1, 2, 1, 1, 3, 1, 2, 5, 5)))
    out = spread_out(np.zeros(a.shape[:-2], "float32"))
    program.run("aclnnLogdet", [a], out)
    assert_same_bits(out, dynops.logdet(a))


@pytest.mark.parametrize("transposes", [(False, True), (True, False)])
def test_matmul(program, transposes):
    a, b, out = (
        random((70, 70), "float16"),
        random((70, 70), "float16", 1),
        np.zeros((70, 70), "f2"),
    )
    program.run("aclnnMatmul", [a, b], out, *map(c_bool, transposes))
    assert_same_bits(out, dynops.matmul(a, b, transpose_a=transposes[0], transpose_b=transposes[1]))


def test_empty_tensors_need_no_workspace(program):
    flags = map(c_bool, (False, True, False))
    assert not program.run(
        "aclStft", [np.ones((0, 8), "f4"), None], np.ones((0, 3, 3, 2), "f4"), 4, 2, 4, *flags
    )
    assert not program.run("aclnnLogdet", [np.ones((0, 3, 3), "f4")], np.ones(0, "f4"))
    assert not program.run("aclnnLogdet", [np.ones((2, 0, 0), "f4")], out := np.ones(2, "f4"))
    assert out.tolist() == [0, 0]
