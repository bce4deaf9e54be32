"""A call's key, read from its arguments by compiled code. Calls with one key share a program.

The key is empty if the call needs a closer look: for an item of an unknown type, a tensor that
PyTorch tracks, or an `out` or workspace that is read-only or spans another array's memory. To
refuse a call here means only to give it that empty key, which sends it down the slower path.

A key is 64-bit words: its form, and then its numbers. The numbers are what changes with the sizes:
the attributes whose bits are set in `lengths`, then each array's lengths and strides in bytes. The
form starts with the count of the numbers, and has all the rest, such as types and ranks.
"""

from dynops.compiler import Mutable, inline, steering_kernel
from dynops.compiler.pointers import WORD, address_of, local_pointers, local_record, record_at
from dynops.compiler.system import call
from dynops.runtime.cpu.objects import (
    BYTES_DATA,
    DTYPE_CODES,
    DTYPE_ITEMSIZE,
    HEAD,
    LOW_HALF,
    TUPLE_ITEMS,
    DLTensor,
    FormattedSlots,
    NumpyArray,
    Python,
    Word,
    ask,
    call_python,
    data_of,
    integer,
    is_formatted,
    is_plain_tensor,
    items_of,
    read,
    type_of,
    word,
)

NPY_VOID, NPY_WRITEABLE = 20, 0x400
COMPLEX = 5  # DLPack's type code
LAZY_CONJUGATE = -1  # in a key, where a rank would otherwise follow
LARGEST_STORAGE = 1 << 44  # bytes; a larger address cannot be a mere offset
# Together these take less than a page of stack. For more, Windows would need a stack probe.
MAX_KEY_WORDS, MAX_NUMBERS, MAX_SPANS = 288, 128, 32
# The positions of `describe`'s arguments. The arrays in any later ones are written to.
LENGTHS, ATTRIBUTES, INPUTS = range(3)


class CallKey(Mutable):
    """A key while it is being written."""

    words: int  # the address of the key's words
    length: int  # how many words there are; above MAX_KEY_WORDS once the call is refused
    numbers: int  # the address of the numbers, which are appended last
    count: int  # how many numbers there are
    spans: int  # the address of a table: where each array starts and ends
    arrays: int  # how many arrays that table has
    has_tensor: int  # whether a tensor has been met yet


def refuse(key: CallKey) -> None:
    """Mark the call as one that gets no key."""
    key.length = MAX_KEY_WORDS + 1


@inline
def append(key: CallKey, value: int) -> None:
    """Add a word to the call's form."""
    # Past the limit the last word is overwritten. That is harmless, since the call is refused.
    word(key.words, min(key.length, MAX_KEY_WORDS - 1)).value = value
    key.length += 1


@inline
def append_number(key: CallKey, value: int) -> None:
    """Add a length or a stride to the call's numbers."""
    word(key.numbers, min(key.count, MAX_NUMBERS - 1)).value = value
    key.count += 1


@inline
def describe_ndarray(key: CallKey, array: NumpyArray, is_written: bool) -> None:
    """Add a NumPy array to the key. Refuse a void dtype, which its code does not identify."""
    dtype = read(array.dtype + DTYPE_CODES)
    itemsize = read(array.dtype + DTYPE_ITEMSIZE)
    if dtype >> 32 == NPY_VOID or (is_written and not array.flags & NPY_WRITEABLE):
        refuse(key)
    append(key, dtype)
    # The unit is 1, since NumPy's strides are in bytes.
    describe_layout(key, array, array.data, itemsize & LOW_HALF, 1, is_written)


@inline
def describe_formatted(py: Python, key: CallKey, item: int) -> None:
    """Add a `Formatted` array to the key. Its shape is part of the form."""
    data, shape = data_of(item), record_at(FormattedSlots, item + HEAD).shape
    append(key, read(data.dtype + DTYPE_CODES))
    for axis in range(read(shape + HEAD)):
        append(key, integer(py, read(shape + TUPLE_ITEMS, axis), local_record(Word)))
    # The data is one flat array, which is only read.
    add_span(key, data.data, data.data + read(data.shape) * read(data.strides), False)


@inline
def is_tracked(py: Python, item: int, is_first: bool) -> bool:
    """Whether PyTorch must see a tensor's use.

    Each question costs as much as a small kernel, so those about PyTorch's own state are asked for
    the first tensor only.
    """
    torch = py.torch
    if ask(py, torch.requires_grad, item) and ask(py, torch.is_grad_enabled):
        return True
    return is_first and (
        ask(py, torch.dispatch_modes) != 0
        or ask(py, torch.is_tracing) != 0
        or ask(py, torch.forward_level) != -1
    )


@inline
def describe_tensor(py: Python, key: CallKey, item: int, is_written: bool) -> None:
    """Add a tensor to the key through DLPack, or refuse it if DLPack cannot describe it truly.

    A sparse tensor, for one, has no DLPack view.
    """
    if key.length > MAX_KEY_WORDS:  # refused already, and a trace might record the export
        return
    torch, view, capsule = py.torch, 0, 0
    if not (is_tracked(py, item, not key.has_tensor) or ask(py, torch.is_neg, item)):
        if torch.fill_view:
            view = address_of(local_record(DLTensor))
            # `fill_view` returns 0 on success.
            view = 0 if call(torch.fill_view, item, view) & LOW_HALF else view
        elif capsule := call_python(py, torch.to_dlpack, item):
            view = call(py.PyCapsule_GetPointer, capsule, py.name)
    tensor, key.has_tensor = record_at(DLTensor, view), 1
    if view and is_as_it_seems(py, item, tensor):
        append(key, tensor.device)
        append(key, tensor.rank >> 32)  # the dtype
        if (tensor.rank >> 32) & 0xFF == COMPLEX and ask(py, torch.is_conj, item):
            append(key, LAZY_CONJUGATE)
            if is_written or type_of(item) != torch.tensor:
                refuse(key)
        size = item_size(tensor)
        describe_layout(key, tensor, tensor.data + tensor.offset, size, size, is_written)
    else:
        call(py.PyErr_Clear)
        refuse(key)
    call(py.Py_DecRef, capsule)


def item_size(tensor: DLTensor) -> int:
    return (tensor.rank >> 40 & 0xFF) // 8


@inline
def is_as_it_seems(py: Python, item: int, tensor: DLTensor) -> bool:
    """Whether a tensor's DLPack view shows its real memory.

    It does not if the storage was freed. The address is then just the tensor's offset.
    """
    if not tensor.strides:
        return False
    data = tensor.data + tensor.offset
    if data > LARGEST_STORAGE or (tensor.rank & LOW_HALF and not read(tensor.shape)):
        return True
    return 0 <= ask(py, py.torch.storage_offset, item) * item_size(tensor) < data


@inline
def describe_layout(
    key: CallKey,
    array: NumpyArray | DLTensor,
    data: int,
    itemsize: int,
    unit: int,
    is_written: bool,
) -> None:
    """Add an array's rank, shape and strides to the key. Its strides count `unit` bytes."""
    rank, shape, strides = array.rank & LOW_HALF, array.shape, array.strides
    append(key, itemsize << 32 | rank)
    low, high = data, data + itemsize
    for axis in range(rank):
        append_number(key, read(shape, axis))
    for axis in range(rank):
        append_number(key, stride := read(strides, axis) * unit)
        reach = (read(shape, axis) - 1) * stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    add_span(key, low, high, is_written)


@inline
def add_span(key: CallKey, low: int, high: int, is_written: bool) -> None:
    """Note an array's range of addresses. Refuse a written one that meets an earlier array's."""
    if key.arrays == MAX_SPANS:
        refuse(key)
        return
    for other in range(key.arrays if is_written else 0):  # inputs may overlap each other
        if low < read(key.spans, 2 * other + 1) and read(key.spans, 2 * other) < high:
            refuse(key)
    word(key.spans, 2 * key.arrays).value, word(key.spans, 2 * key.arrays + 1).value = low, high
    key.arrays += 1


@steering_kernel
def describe_call(self: int, arguments: int, count: int) -> int:
    """The built-in function `describe`. It returns the key as a new bytes object."""
    py = record_at(Python, self + BYTES_DATA)
    key, overflow = local_record(CallKey), local_record(Word)
    # The length starts at 1, since the first word is kept for the count of the numbers.
    key.words, key.length = address_of(local_pointers(MAX_KEY_WORDS)), 1
    key.numbers, key.count = address_of(local_pointers(MAX_NUMBERS)), 0
    key.spans, key.arrays, key.has_tensor = address_of(local_pointers(2 * MAX_SPANS)), 0, 0
    lengths = integer(py, read(arguments, LENGTHS), overflow)
    for index in range(ATTRIBUTES, count):
        items, length = items_of(py, arguments, index)
        append(key, length if items != arguments + WORD * index else -1)  # -1: not a tuple
        for position in range(length):
            item = read(items, position)
            kind = type_of(item)
            # 1 == 1.0 == True, but only one of them may be valid.
            append(key, item if kind == py.PyBool_Type else kind)
            if kind == py.PyLong_Type:
                if index == ATTRIBUTES and lengths >> min(position, 63) & 1:
                    append_number(key, integer(py, item, overflow))
                else:
                    append(key, integer(py, item, overflow))
                if overflow.value:
                    refuse(key)
            elif kind == py.PyFloat_Type:
                append(key, read(item + HEAD))  # the float's bits
            elif kind == py.PyUnicode_Type:
                characters = call(py.PyUnicode_GetLength, item)
                append(key, characters)
                for place in range(min(characters, MAX_KEY_WORDS)):
                    append(key, call(py.PyUnicode_ReadChar, item, place) & LOW_HALF)
            elif kind != py.none and kind != py.PyBool_Type:
                if index == ATTRIBUTES:  # an array there counts by its value
                    refuse(key)
                elif kind == py.ndarray:
                    describe_ndarray(key, record_at(NumpyArray, item + HEAD), index > INPUTS)
                elif is_plain_tensor(py, item):
                    describe_tensor(py, key, item, index > INPUTS)
                elif index == INPUTS and is_formatted(py, item):
                    describe_formatted(py, key, item)
                else:
                    refuse(key)
    word(key.words).value = key.count
    for index in range(min(key.count, MAX_NUMBERS)):
        append(key, read(key.numbers, index))
    is_refused = key.length > MAX_KEY_WORDS or key.count > MAX_NUMBERS
    return call(py.PyBytes_FromStringAndSize, key.words, 0 if is_refused else WORD * key.length)


def split_key(key: bytes) -> tuple[bytes, list[int]]:
    """Split a key into its form and its numbers."""
    words = memoryview(key).cast("q")
    size = len(words) - words[0]
    return key[: WORD * size], words[size:].tolist()
