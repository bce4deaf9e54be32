"""`aclnnMatmul`, with the rules of the C interface."""

from dynops.bindings.acl.entries import Entry, camel_case

MAX_SIDE = 65536
MATRIX = {"dtypes": ("float16",), "min_rank": 2, "max_rank": 2, "lengths": ((1, MAX_SIDE),) * 2}

MATMUL = Entry(
    "aclnnMatmul",
    ("aclnnop/aclnn_matmul.h", "aclnn_matmul.h"),
    "matmul",
    camel_case("a", "b", "out", "transpose_a", "transpose_b"),
    narrowed={"a": MATRIX, "b": MATRIX, "out": {"dtypes": ("float16",)}},
)
