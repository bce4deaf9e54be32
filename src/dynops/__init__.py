"""Dynamic-shape math operators, compiled to vector code for the CPU they run on.

The names here are the public interface. Each is imported on first use.
"""

from typing import TYPE_CHECKING

from dynops.core.forking import import_whole as _import_whole

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dynops import nn as nn
    from dynops import simd as simd
    from dynops import tl as tl
    from dynops.api.convert_layout import convert_layout as convert_layout
    from dynops.api.logdet import SlogdetResult as SlogdetResult
    from dynops.api.logdet import logdet as logdet
    from dynops.api.logdet import slogdet as slogdet
    from dynops.api.matmul import matmul as matmul
    from dynops.api.matmul import pack as pack
    from dynops.api.operator import Operator as Operator
    from dynops.api.planning import plan as plan
    from dynops.api.registry import load as load
    from dynops.api.spectrogram import log_mel as log_mel
    from dynops.api.spectrogram import spectrogram as spectrogram
    from dynops.api.stft import frame_count as frame_count
    from dynops.api.stft import istft as istft
    from dynops.api.stft import stft as stft
    from dynops.api.streaming import StreamingStft as StreamingStft
    from dynops.compiler.tiles.kernel import kernel as kernel
    from dynops.core.errors import Error as Error
    from dynops.core.spec import Spec as Spec
    from dynops.core.tables import set_table_budget as set_table_budget
    from dynops.ops.matmul.packed import PackedMatrix as PackedMatrix
    from dynops.runtime.plan import Plan as Plan
    from dynops.runtime.streams import Event as Event
    from dynops.runtime.streams import Stream as Stream
    from dynops.runtime.threads import get_num_threads as get_num_threads
    from dynops.runtime.threads import set_num_threads as set_num_threads
else:
    _HOMES = {
        "Error": "core.errors",
        "Event": "runtime.streams",
        "Operator": "api.operator",
        "PackedMatrix": "ops.matmul.packed",
        "Plan": "runtime.plan",
        "SlogdetResult": "api.logdet",
        "Spec": "core.spec",
        "Stream": "runtime.streams",
        "StreamingStft": "api.streaming",
        "convert_layout": "api.convert_layout",
        "frame_count": "api.stft",
        "get_num_threads": "runtime.threads",
        "istft": "api.stft",
        "kernel": "compiler.tiles.kernel",
        "load": "api.registry",
        "log_mel": "api.spectrogram",
        "logdet": "api.logdet",
        "matmul": "api.matmul",
        "pack": "api.matmul",
        "plan": "api.planning",
        "set_num_threads": "runtime.threads",
        "set_table_budget": "core.tables",
        "slogdet": "api.logdet",
        "spectrogram": "api.spectrogram",
        "stft": "api.stft",
    }
    _MODULES = ("nn", "simd", "tl")
    __all__ = [*_HOMES, "simd", "tl"]  # `nn` needs PyTorch

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _import_whole(f"dynops.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'dynops' has no attribute {name!r}")
        globals()[name] = getattr(_import_whole(f"dynops.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
