# The public names. One that comes from a module named `op` is a built-in operator,
# and this line is all the registration that it needs.
from dynops import nn as nn
from dynops import simd as simd
from dynops import tl as tl
from dynops.compiler.items.control import scan as scan
from dynops.compiler.items.control import while_loop as while_loop
from dynops.compiler.tiles.kernel import kernel as kernel
from dynops.core.errors import Error as Error
from dynops.core.spec import Spec as Spec
from dynops.core.tables import set_table_budget as set_table_budget
from dynops.kit.define.operator import Operator as Operator
from dynops.kit.vectorize.function import vectorize as vectorize
from dynops.ops.audio.clips import Clips as Clips
from dynops.ops.audio.fbank.op import fbank as fbank
from dynops.ops.audio.fbank.streaming import StreamingFbank as StreamingFbank
from dynops.ops.audio.features.filters import mel_filters as mel_filters
from dynops.ops.audio.istft.op import istft as istft
from dynops.ops.audio.istft.streaming import StreamingIstft as StreamingIstft
from dynops.ops.audio.log_mel.op import log_mel as log_mel
from dynops.ops.audio.log_mel.streaming import StreamingLogMel as StreamingLogMel
from dynops.ops.audio.mfcc.op import mfcc as mfcc
from dynops.ops.audio.spectrogram.op import spectrogram as spectrogram
from dynops.ops.audio.stft.counting import frame_count as frame_count
from dynops.ops.audio.stft.op import stft as stft
from dynops.ops.audio.stft.streaming import StreamingStft as StreamingStft
from dynops.ops.convert_layout.op import convert_layout as convert_layout
from dynops.ops.linalg.cholesky.op import cholesky as cholesky
from dynops.ops.linalg.det.op import det as det
from dynops.ops.linalg.det.op import logdet as logdet
from dynops.ops.linalg.det.op import slogdet as slogdet
from dynops.ops.linalg.det.settings import SlogdetResult as SlogdetResult
from dynops.ops.linalg.inv.op import inv as inv
from dynops.ops.linalg.solve.op import solve as solve
from dynops.ops.linalg.solve_triangular.op import solve_triangular as solve_triangular
from dynops.ops.matmul.cpu.packed import PackedMatrix as PackedMatrix
from dynops.ops.matmul.cpu.packed import pack as pack
from dynops.ops.matmul.op import matmul as matmul
from dynops.runtime.cpu.threads import get_num_threads as get_num_threads
from dynops.runtime.cpu.threads import set_num_threads as set_num_threads
from dynops.runtime.plan import Plan as Plan
from dynops.runtime.plan import plan as plan
from dynops.runtime.registry import load as load
from dynops.runtime.streams import Event as Event
from dynops.runtime.streams import Stream as Stream

__version__: str
_HOMES: dict[str, str]
