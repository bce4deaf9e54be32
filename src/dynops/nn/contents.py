"""The numbers of a frozen weight, and the plain tensor of them that a state dict is lent."""

import contextlib
import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from dynops.core.forking import hold_across_fork
from dynops.nn.packed_ops import FLOATS, matrix_over, panels_of
from dynops.ops.matmul.cpu.packed import PackedMatrix, pack, panel_width
from dynops.runtime.arrays import view_of_memory
from dynops.runtime.cpu.arrays import as_tensor

_CHANGING = hold_across_fork(threading.RLock())  # held while any weight changes its form

WeakTensor = Callable[[], Tensor | None]


def _no_tensor() -> None:
    """Stand for a weak reference whose tensor has gone."""


def is_packable(values: Tensor) -> bool:
    """Whether a tensor is a dense matrix of floats on the CPU, as packing needs."""
    is_dense = values.layout is torch.strided and values.ndim == 2
    return is_dense and values.is_cpu and values.dtype in FLOATS


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """Hide packing and unpacking from whatever trace or mode the caller is in."""
    with contextlib.ExitStack() as stack:
        if torch._C._is_tracing():
            stack.callback(torch._C._set_tracing_state, torch._C._get_tracing_state())
            torch._C._set_tracing_state(None)
        with torch.inference_mode(False), torch.no_grad(), _disable_current_modes():
            yield


class Panels(NamedTuple):
    """The arguments that follow the tensor of panels, in each of `packed_ops`' operators."""

    k: int
    n: int
    width: int


class FixedContents(NamedTuple):
    """A weight's numbers as one tensor, to be read only. While PyTorch traces, it is fake."""

    stored: Tensor
    panels: Panels | None  # None if the tensor is plain
    transpose: bool

    def fixed(self) -> "FixedContents":
        return self

    def current(self) -> None:
        """Return None: these contents have no packed matrix for the native path."""

    def unpacked(self) -> Tensor:
        if self.panels is None:
            return self.stored
        return torch.ops.dynops.unpack(self.stored, *self.panels, self.transpose)


class _Loan:
    """A plain copy of a weight that others may write. It is copy-on-write, so writes show."""

    def __init__(self, values: Tensor) -> None:
        own = torch.empty(values.shape, dtype=values.dtype, device="cpu")
        _copy(own, values)
        self.tensor = torch._lazy_clone(own)  # which takes the memory over, since `own` goes
        self._storage = self.tensor.untyped_storage()
        self._own_references = self._references()

    def _references(self) -> int:
        return _use_count(self._storage._cdata) + sys.getrefcount(self._storage)

    def borrowers(self) -> int:
        """How many others hold the memory. Shared memory counts as held by another process."""
        return self._references() - self._own_references + bool(self._storage.is_shared())

    def may_have_changed(self) -> bool:
        """Whether it was written, or its address was given out, as to NumPy or `torch.save`."""
        return not torch._C._is_cow_tensor(self.tensor)


def _use_count(storage: int) -> int:
    """The number of tensors over a storage. PyTorch 2.6 has the function only if built for CUDA."""
    if count := getattr(torch._C, "_storage_Use_Count", None):
        return int(count(storage))
    return ctypes.c_uint32.from_address(storage + ctypes.sizeof(ctypes.c_void_p)).value


def _copy(target: Tensor, source: Tensor) -> None:
    """Copy without PyTorch's threads, which hang in a forked child."""
    np.copyto(view_of_memory(target), view_of_memory(source))


class Contents:
    """A weight's numbers, which it shares with its aliases and views.

    They are packed, unless the kernels cannot take them. While a state dict holds them they are
    also plain, and once those may have been written, only plain. They are packed again at the
    first use after the last holder has gone.
    """

    def __init__(self, values: Tensor, transpose: bool) -> None:
        self.transpose = transpose
        self.packed: PackedMatrix | None = None
        self.last_entry: WeakTensor = _no_tensor  # the last one put in a state dict
        self._loan: _Loan | None = None
        self._copy: WeakTensor = _no_tensor  # the last unpacked copy, if held
        self._fixed: FixedContents  # the panels if there are any, and else the plain numbers
        if is_packable(values):
            self._pack(values.detach())
        else:
            self._fixed = FixedContents(values.detach().contiguous(), None, transpose)

    @classmethod
    def over(cls, shared: FixedContents) -> "Contents":
        """Make contents over the memory that another process has shared."""
        contents = cls(torch.empty(0, device="cpu"), shared.transpose)
        contents._adopt(shared)
        return contents

    def _adopt(self, fixed: FixedContents) -> None:
        """Take a tensor as the numbers, and forget any unpacked copy of the old ones."""
        self._fixed, self._copy = fixed, _no_tensor
        self.packed = matrix_over(fixed.stored, *fixed.panels) if fixed.panels else None

    def _pack(self, values: Tensor) -> None:
        """Pack new numbers. Panels that other processes see are overwritten in place."""
        with _unobserved():
            packed = pack(values.detach(), transpose=self.transpose)
            if self.is_shared():
                _copy(self._fixed.stored, panels_of(packed))
            else:
                k, n = packed.shape
                panels = Panels(k, n, panel_width(packed.dtype))
                self._adopt(FixedContents(panels_of(packed), panels, self.transpose))

    def current(self) -> PackedMatrix | None:
        """The packed numbers, or None if only plain ones are up to date."""
        if self._loan is not None:
            self._settle()
        return self.packed

    def fixed(self) -> FixedContents:
        """The tensor that is up to date, and what it holds."""
        if self._loan is not None:
            self._settle()
        return self._fixed

    @torch.compiler.disable
    def _settle(self) -> None:
        """Catch up with what the borrowers have done."""
        with _CHANGING:
            if (loan := self._loan) is None:
                return
            is_returned = not loan.borrowers()  # asked first, so that no write can follow unseen
            if loan.may_have_changed():
                self._trust_loan(loan)
            if is_returned:
                if self.packed is None:
                    self._pack(loan.tensor)
                self._loan = None

    def _trust_loan(self, loan: _Loan) -> None:
        """Make the lent tensor the weight, and free the panels, which may be out of date."""
        self._adopt(FixedContents(loan.tensor, None, self.transpose))

    @torch.compiler.disable
    def unpacked(self) -> Tensor:
        """The plain numbers, to be read only."""
        with _CHANGING:
            packed = self.current()
            if self._loan or not packed:
                return self._loan.tensor if self._loan else self._fixed.stored
        if (values := self._copy()) is None:
            values = as_tensor(packed._unpacked(self.transpose))
            with _CHANGING:
                if type(values) is Tensor and packed is self.packed and not self.is_shared():
                    self._copy = weakref.ref(values)
        return values

    def store(self, values: Tensor) -> None:
        """Overwrite the numbers with others of their shape and dtype."""
        with _CHANGING:
            if self._loan and self._loan.borrowers():
                self._loan.tensor.copy_(values)
            elif self._loan or self.packed:
                self._pack(values)
                self._loan = None
            else:
                self._fixed.stored.copy_(values)

    @torch.compiler.disable
    def lend(self) -> Tensor:
        """Lend a plain tensor that stays the weight for as long as any alias of it is held."""
        with _CHANGING, _unobserved():
            if self._loan is None and self.packed is None:
                return self._fixed.stored.detach()
            loan = self._loan or _Loan(self.unpacked())
            lent, self._loan = loan.tensor.detach(), loan
            weakref.finalize(lent, Contents._free_one_form, weakref.ref(self)).atexit = False
            return lent

    @staticmethod
    def _free_one_form(reference: "weakref.ref[Contents]") -> None:
        """Give memory back as a lent tensor dies. A finaliser must neither wait nor pack."""
        if (self := reference()) and _CHANGING.acquire(blocking=False):
            try:
                if loan := self._loan:
                    is_returned = loan.borrowers() == 1  # the dying tensor still counts
                    if loan.may_have_changed():
                        self._trust_loan(loan)
                    elif is_returned:
                        self._loan = None
            finally:
                _CHANGING.release()

    def is_shared(self) -> bool:
        """Whether there are panels in memory that other processes see."""
        return self.packed is not None and bool(self._fixed.stored.is_shared())

    @torch.compiler.disable
    def share(self) -> FixedContents:
        """Move the numbers to shared memory. Those that a state dict holds stay plain for good."""
        with _CHANGING:
            self._settle()
            if self._loan:
                self._trust_loan(self._loan)
                self._loan = None
            self._fixed.stored.share_memory_()
            self._adopt(self._fixed)
            return self._fixed
