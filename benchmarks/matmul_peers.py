"""Other libraries' matrix products. Each is given `a` and `b`, and makes ready what it may."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
import torch

import dynops
from benchmarks import peers
from benchmarks.peers import C_PEERS, Skipped
from benchmarks.timing import Contender

Peer = Callable[[np.ndarray, np.ndarray], Contender]


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _weight(b: np.ndarray) -> torch.Tensor:
    """As a linear layer keeps it."""
    return as_tensor(b).mT.clone(memory_format=torch.contiguous_format)


def numpy(a: np.ndarray, b: np.ndarray) -> Contender:
    return functools.partial(np.matmul, a, b.copy())


def numpy_cast(a: np.ndarray, b: np.ndarray) -> Contender:
    own = b.copy()
    return lambda: (a.astype("float32") @ own.astype("float32")).astype(a.dtype)


def pytorch(a: np.ndarray, b: np.ndarray) -> Contender:
    return functools.partial(torch.matmul, as_tensor(a), as_tensor(b).clone())


def pytorch_linear(a: np.ndarray, b: np.ndarray) -> Contender:
    return functools.partial(torch.matmul, as_tensor(a), _weight(b).mT)


def pytorch_cast(a: np.ndarray, b: np.ndarray) -> Contender:
    left, right = as_tensor(a), as_tensor(b).clone()
    return lambda: (left.float() @ right.float()).to(left.dtype)


def fbgemm(a: np.ndarray, b: np.ndarray) -> Contender:
    """It takes and gives float32, and is not charged for the casts."""
    packed = torch.ops.quantized.linear_prepack_fp16(_weight(b).float(), None)
    return functools.partial(torch.ops.quantized.linear_dynamic_fp16, as_tensor(a).float(), packed)


def onednn(a: np.ndarray, b: np.ndarray) -> Contender:
    left, ops = as_tensor(a), torch.ops.mkldnn
    supports = {"float16": ops._is_mkldnn_fp16_supported, "bfloat16": ops._is_mkldnn_bf16_supported}
    if a.itemsize == 2 and not supports[a.dtype.name]():
        raise Skipped(f"it has no {a.dtype} on this CPU")
    packed = ops._reorder_linear_weight(_weight(b), len(a))
    return functools.partial(ops._linear_pointwise, left, packed, None, "none", [], "")


def mkl_packed(a: np.ndarray, b: np.ndarray) -> Contender:
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight := _weight(b), len(a))
    return functools.partial(torch.ops.mkl._mkl_linear, as_tensor(a), packed, weight, None, len(a))


def openvino(a: np.ndarray, b: np.ndarray) -> Contender:
    """Half weights and float32 sums. As FBGEMM, it is not charged for the other casts."""
    try:
        import openvino as ov
        import openvino.opset13 as opset
    except ImportError:
        raise Skipped("it is not installed") from None
    kind = {"float16": ov.Type.f16, "bfloat16": ov.Type.bf16}[b.dtype.name]
    stored = ov.Tensor(np.ascontiguousarray(b.T).view("float16").copy(), b.T.shape, kind)
    left, weight = opset.parameter(a.shape, np.float32), opset.constant(stored)
    model = ov.Model([opset.matmul(left, opset.convert(weight, np.float32), False, True)], [left])
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": dynops.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # it would pin the caller's thread, for the others' turns too
    }
    request = ov.compile_model(model, "CPU", options).create_infer_request()
    wide = a.astype("float32")
    return lambda: request.infer(wide, share_inputs=True, share_outputs=True)[0]


@functools.cache
def _xsmm_driver() -> ctypes.CDLL:
    driver = peers.driver("xsmm_batch.c", "xsmm", f"-I{C_PEERS}/include/libxsmm", "-lxsmmnoblas")
    driver.multiply.argtypes = *[ctypes.c_void_p] * 3, ctypes.c_long, *[ctypes.c_int] * 4
    return driver


def libxsmm(a: np.ndarray, b: np.ndarray) -> Contender:
    (count, m, k), n, multiply = a.shape, b.shape[-1], _xsmm_driver().multiply
    inputs, sizes = (a.ctypes.data, b.ctypes.data), (count, m, n, k, dynops.get_num_threads())

    def call(_keep_alive: object = (a, b)) -> np.ndarray:
        c = np.empty((count, m, n), "float32")
        if multiply(*inputs, c.ctypes.data, *sizes):
            raise Skipped("it has no kernel for this shape")
        return c

    return call


def peers_for(dtype: str, is_batch: bool) -> tuple[dict[str, Peer], dict[str, Peer]]:
    """Those that read `b` as it is, and those that pack it first."""
    plain: dict[str, Peer] = {"NumPy": numpy, "PyTorch": pytorch, "PyTorch, NT": pytorch_linear}
    if dtype in ("float32", "float64"):
        if dtype == "float64" or is_batch:
            return plain | ({"libxsmm": libxsmm} if dtype == "float32" else {}), {}
        return plain, {"oneDNN": onednn, "MKL, packed": mkl_packed}
    plain |= {"NumPy, cast": numpy_cast, "PyTorch, cast": pytorch_cast}
    packing = {"oneDNN": onednn, "OpenVINO": openvino}
    return plain, {} if is_batch else packing | ({"FBGEMM": fbgemm} if dtype == "float16" else {})
