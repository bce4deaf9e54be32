"""`aclnnLogdet`, with the rules of the C interface."""

from dynops.bindings.acl.entries import Entry

LOGDET = Entry(
    "aclnnLogdet",
    ("aclnnop/aclnn_logdet.h", "aclnn_logdet.h"),
    "logdet",
    {"a": "self", "out": "out"},
    narrowed={name: {"dtypes": ("float32",)} for name in ("a", "out")},
)
