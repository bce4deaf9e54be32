"""`dynops cc`."""

import itertools
import os
import shlex
import subprocess
from typing import Annotated

import typer
from typer import Option

from dynops.core.errors import InvalidValueError

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
NO_LINKING = {"-c", "-S", "-E", "-fsyntax-only"}
MAYBE_CPP = (".cpp", ".cc", ".cxx", ".c++", ".C", ".o", ".a")


def cc(
    context: typer.Context,
    operator: Annotated[
        list[str] | None, Option(help="Offer the header of your own operator. It may be repeated.")
    ] = None,
    cflags: Annotated[bool, Option("--cflags", help="Print the compiler's flags.")] = False,
    libs: Annotated[bool, Option("--libs", help="Print the linker's flags.")] = False,
) -> None:
    """Build a C or C++ program that calls dynops: `dynops cc main.cpp -o main`.

    Other arguments go to the compiler, which is $CC or $CXX if set.
    """
    from dynops.bindings.acl import building
    from dynops.bindings.acl.entries import entry_for
    from dynops.kit.define.loading import installed
    from dynops.runtime.registry import BUILT_IN

    # The program must find the operator from any folder.
    names = (*BUILT_IN, *installed()) if operator else ()
    entries = [
        entry_for(each if each in names else os.path.abspath(each)) for each in operator or ()
    ]
    arguments = context.args
    if cflags or libs:
        if arguments:
            raise InvalidValueError(
                f"--cflags and --libs only print, so they take no {arguments[0]}."
            )
        flags = building.compile_flags(entries) if cflags else []
        flags += building.link_flags() if libs else []
        typer.echo(shlex.join(flags))
        return
    if not arguments:
        raise InvalidValueError("there is nothing to build. Try: dynops cc main.cpp -o main")
    outputs = [name for flag, name in itertools.pairwise(arguments) if flag == "-o"]
    is_cpp = any(each.endswith(MAYBE_CPP) for each in arguments if each not in outputs)
    compiler = building.compiler("CXX" if is_cpp else "CC")
    command = [*compiler, *building.compile_flags(entries), *arguments]
    if NO_LINKING.isdisjoint(arguments):
        command += [*building.link_flags(), "-lm"]
    raise typer.Exit(subprocess.run(command).returncode)
