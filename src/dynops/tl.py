"""The tile language: what an operator's tiling declares, and what its kernel is written in."""

from dynops.compiler.tiles.arithmetic import arange as arange
from dynops.compiler.tiles.arithmetic import cast as cast
from dynops.compiler.tiles.arithmetic import complex as complex
from dynops.compiler.tiles.arithmetic import cos as cos
from dynops.compiler.tiles.arithmetic import erf as erf
from dynops.compiler.tiles.arithmetic import exp as exp
from dynops.compiler.tiles.arithmetic import floor as floor
from dynops.compiler.tiles.arithmetic import fma as fma
from dynops.compiler.tiles.arithmetic import gemm as gemm
from dynops.compiler.tiles.arithmetic import log as log
from dynops.compiler.tiles.arithmetic import maximum as maximum
from dynops.compiler.tiles.arithmetic import minimum as minimum
from dynops.compiler.tiles.arithmetic import round as round
from dynops.compiler.tiles.arithmetic import sigmoid as sigmoid
from dynops.compiler.tiles.arithmetic import sin as sin
from dynops.compiler.tiles.arithmetic import sqrt as sqrt
from dynops.compiler.tiles.arithmetic import tanh as tanh
from dynops.compiler.tiles.moves import block as block
from dynops.compiler.tiles.moves import copy_in as copy_in
from dynops.compiler.tiles.moves import copy_out as copy_out
from dynops.compiler.tiles.moves import count as count
from dynops.compiler.tiles.moves import fill as fill
from dynops.compiler.tiles.moves import spans as spans
from dynops.compiler.tiles.moves import swap as swap
from dynops.compiler.tiles.operands import where as where
from dynops.compiler.tiles.reductions import accumulate as accumulate
from dynops.compiler.tiles.reductions import argmax as argmax
from dynops.compiler.tiles.reductions import argmin as argmin
from dynops.compiler.tiles.reductions import cumsum as cumsum
from dynops.compiler.tiles.reductions import max as max
from dynops.compiler.tiles.reductions import min as min
from dynops.compiler.tiles.reductions import sum as sum
from dynops.kit.define.declarations import Buffer as Buffer
from dynops.kit.define.declarations import Tiling as Tiling
from dynops.kit.define.declarations import table as table

__all__ = [name for name in dir() if not name.startswith("_")]
