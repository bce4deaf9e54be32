"""A call's arrays as their device wraps them, and the checks on them that come before any write."""

from collections.abc import Sequence

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Operand, Prototype
from dynops.core.spec import CONJUGATE, Conjugated, Formatted, data_of
from dynops.runtime.arrays import as_outs, is_conjugate, is_tensor, mark_written, unwrap
from dynops.runtime.backend import Backend, Program
from dynops.runtime.cpu.program import CPU
from dynops.runtime.queues import Check, GpuQueue, Work

OVERLAP_EFFORT = 100_000  # for NumPy's exact test, which is exponential at worst


def stays_lazy(backend: Backend, operand: Operand) -> bool:
    """Whether an operator's kernels read a lazy conjugate as it is. Otherwise it is copied."""
    return backend is CPU and CONJUGATE in operand.formats


def wrap_input(backend: Backend, operator: str, operand: Operand, x: object) -> Array:
    """Wrap an input. A lazy conjugate that stays lazy is viewed as it lies in memory."""
    if is_conjugate(x) and stays_lazy(backend, operand):
        return backend.wrap(x.conj(), operator, operand.name).view(Conjugated)
    return backend.wrap(x, operator, operand.name)


class Operands:
    """The inputs and outs of one call, each wrapped as a NumPy view by its back end."""

    def __init__(
        self, backend: Backend, prototype: Prototype, inputs: Sequence[object], out: object
    ) -> None:
        self._prototype, self._given, self.backend = prototype, inputs, backend
        pairs = zip(prototype.inputs, inputs, strict=True)
        self.inputs = [self._wrap_input(operand, x) for operand, x in pairs]
        self._results = as_outs(prototype, out)
        self.outs = self._wrap_outs(self._results)
        self.is_direct = False  # once bound: whether the program could take them as they were given

    def _wrap_input(self, operand: Operand, x: object) -> Array | Formatted | str | None:
        if operand.needs_no_array(x) or isinstance(x, Formatted):
            return x
        backend = CPU if operand.may_be_on_host and CPU.holds(x) else self.backend
        return wrap_input(backend, self._prototype.name, operand, x)

    def _wrap_outs(self, results: Sequence[object]) -> tuple[Array, ...]:
        name, wrap = self._prototype.name, self.backend.wrap
        return tuple([wrap(x, name, "out", written=True) for x in results])

    def bind(
        self,
        program: Program,
        workspace: object,
        *,
        is_later: bool,
        gpu_queue: GpuQueue | None = None,
    ) -> tuple[Work, object]:
        """Check the arrays that will be written, and allocate the results if there is no `out`.

        Returns the work and its result. The work keeps its operands alive, and can be done any
        number of times. `is_later` says that a stream will do it.
        """
        inputs = tuple(map(_memory_of, self.inputs))
        scratch = None if workspace is None else self._workspace(workspace, program.workspace_size)
        if self.outs or scratch is not None:
            self._check_writable(inputs, scratch)
        results, outs = self._results, self.outs
        mark_written(*results, workspace)
        if not results:
            results = program.allocate(as_tensors=is_tensor(self._given[0]))
            outs = self._wrap_outs(results)
        if is_later:
            self.backend.hold((*self._given, *inputs, *results, workspace), gpu_queue)
        pairs = zip(self.outs, program.outputs, strict=False)
        swapped = [out for out, spec in pairs if out.dtype != spec.dtype]
        given = (*self._given, *self._results, workspace)
        self.is_direct = not (swapped or any(isinstance(x, int | float | tuple) for x in given))

        def work(check: Check | None, _keep_alive: object = results) -> None:
            program.run(inputs, outs, scratch, check)
            for array in swapped:  # kernels write in the planned byte order
                array.byteswap(inplace=True)

        return work, unwrap(results)

    def _workspace(self, workspace: object, needed: int) -> Array:
        """Check the caller's workspace, and view the part that is needed as bytes."""
        name = self._prototype.name
        array = self.backend.wrap(workspace, name, "the workspace", written=True)
        if array.nbytes < needed:
            raise InvalidValueError(
                f"{name}: the workspace has {array.nbytes} bytes, but plan.workspace_size "
                f"is {needed}."
            )
        if not array.flags.c_contiguous or array.dtype.hasobject:
            raise InvalidValueError(
                f"{name}: the workspace must be one contiguous block of plain data. "
                "Use numpy.empty(plan.workspace_size, 'uint8')."
            )
        return array.reshape(-1).view(np.uint8)[:needed]

    def _check_writable(self, inputs: Sequence[object], scratch: Array | None) -> None:
        """Refuse an `out` or a workspace that is read-only, or overlaps another array."""
        pairs = zip(self._prototype.inputs, inputs, strict=True)
        earlier = [(operand.name, x) for operand, x in pairs if isinstance(x, np.ndarray)]
        written = [("out", array) for array in self.outs]
        for name, array in written if scratch is None else [*written, ("the workspace", scratch)]:
            culprit = f"{self._prototype.name}: {name}"
            if not array.flags.writeable:
                raise InvalidValueError(f"{culprit} is read-only. Pass a writable array.")
            for other, x in earlier:
                if _share_memory(array, x):
                    raise InvalidValueError(
                        f"{culprit} overlaps {other} in memory. Give each its own array."
                    )
            earlier.append((name, array))


def copied_if_overlapped(backend: Backend, prototype: Prototype, x: object, out: object) -> object:
    """A call's only input, or a copy of it if `out` would overwrite it."""
    wrapped = Operands(backend, prototype, [x], out)
    (array,) = wrapped.inputs
    if not (isinstance(array, np.ndarray) and _share_memory(array, *wrapped.outs)):
        return x
    return x.clone() if is_tensor(x) else array.copy()


def _memory_of(x: Array | Formatted | str | None) -> Array | str | None:
    """A wrapped input as the plain array that a program takes."""
    if isinstance(x, Formatted):
        return data_of(x)
    return x.view(np.ndarray) if type(x) is Conjugated else x


def _share_memory(a: Array, b: Array) -> bool:
    """Whether two arrays share an element, or that is too hard to tell.

    Views that interleave, such as two columns of one array, span the same range but share none.
    """
    try:
        return bool(np.shares_memory(a, b, OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
