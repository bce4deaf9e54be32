"""C programs built with 0.1.0 import `dynops.acl.dispatch`."""

import sys

from dynops.bindings.acl import dispatch

sys.modules[f"{__name__}.dispatch"] = dispatch
