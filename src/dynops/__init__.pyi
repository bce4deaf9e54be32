# The public names. One that comes from a module named `op` or `*_op` is a built-in operator,
# and this line is all the registration that it needs.
from dynops import nn as nn
from dynops import simd as simd
from dynops import tl as tl
from dynops.compiler.tiles.kernel import kernel as kernel
from dynops.core.errors import Error as Error
from dynops.core.spec import Spec as Spec
from dynops.core.tables import set_table_budget as set_table_budget
from dynops.kit.define.operator import Operator as Operator
from dynops.ops.cholesky.op import cholesky as cholesky
from dynops.ops.convert_layout.op import convert_layout as convert_layout
from dynops.ops.istft.op import istft as istft
from dynops.ops.istft.streaming import StreamingIstft as StreamingIstft
from dynops.ops.logdet.op import det as det
from dynops.ops.logdet.op import logdet as logdet
from dynops.ops.logdet.op import slogdet as slogdet
from dynops.ops.logdet.settings import SlogdetResult as SlogdetResult
from dynops.ops.matmul.cpu.packed import PackedMatrix as PackedMatrix
from dynops.ops.matmul.cpu.packed import pack as pack
from dynops.ops.matmul.op import matmul as matmul
from dynops.ops.solve.op import inv as inv
from dynops.ops.solve.op import solve as solve
from dynops.ops.solve.op import solve_triangular as solve_triangular
from dynops.ops.spectrogram.fbank_op import fbank as fbank
from dynops.ops.spectrogram.filters import mel_filters as mel_filters
from dynops.ops.spectrogram.mfcc_op import mfcc as mfcc
from dynops.ops.spectrogram.op import log_mel as log_mel
from dynops.ops.spectrogram.op import spectrogram as spectrogram
from dynops.ops.spectrogram.streaming import StreamingFbank as StreamingFbank
from dynops.ops.spectrogram.streaming import StreamingLogMel as StreamingLogMel
from dynops.ops.stft.chunking import frame_count as frame_count
from dynops.ops.stft.clips import Clips as Clips
from dynops.ops.stft.op import stft as stft
from dynops.ops.stft.streaming import StreamingStft as StreamingStft
from dynops.runtime.cpu.threads import get_num_threads as get_num_threads
from dynops.runtime.cpu.threads import set_num_threads as set_num_threads
from dynops.runtime.plan import Plan as Plan
from dynops.runtime.plan import plan as plan
from dynops.runtime.registry import load as load
from dynops.runtime.streams import Event as Event
from dynops.runtime.streams import Stream as Stream

__version__: str
_HOMES: dict[str, str]
