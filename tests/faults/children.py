"""Running each of many risky calls in a forked child, so that it can harm no other."""

import json
import os
import resource
import signal
import sys
from pathlib import Path

import dynops
from tests.support import HANG_SECONDS, python

SPARE_BYTES = 1 << 30  # of address space, beyond what the parent has


def cap_memory(spare=SPARE_BYTES):
    if sys.platform == "linux":  # no other system enforces the cap
        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + spare,) * 2)


def outcome(call, cpu_seconds=60, spare=SPARE_BYTES):
    """What a call returns or raises in a child, as text. The caps turn a runaway into "killed"."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            cap_memory(spare)
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.alarm(HANG_SECONDS // 2)
            text = f"returned {call()}"
        except dynops.Error as error:
            text = f"refused: {error}"
        except BaseException as error:
            text = f"raised {error!r}"
        finally:
            os.write(writer, text[:2000].encode(errors="replace"))
            os._exit(0)
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        text = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"killed by {signal.Signals(-code).name}" if code else text


def in_new_process(function, *arguments, **environment):
    """Call a test module's function in a new interpreter, which has no threads and is safe to fork.

    The arguments are literals, and the result goes through JSON.
    """
    module, name = function.__module__, function.__name__
    code = f"import json, {module} as tests; print(json.dumps(tests.{name}(*{arguments!r})))"
    return json.loads(python(code, **environment).stdout)
