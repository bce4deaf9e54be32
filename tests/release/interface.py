"""The public interface as data. At a release, its output becomes `VERSION/interface.json`."""

import inspect
import json
import re
import typing

import typer.main

import dynops
import dynops.nn
from dynops.bindings.acl.building import include_folders
from dynops.cli.main import app


def public_objects():
    for module in (dynops, dynops.nn, dynops.tl, dynops.simd):
        for name in module.__all__:
            if not inspect.ismodule(found := getattr(module, name)):
                yield f"{module.__name__}.{name}", found


def _parameters(function):
    """Each is its name, its kind and, if it has one, its default."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("dynops")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    protocols = {"__call__", "__enter__", "__exit__"}
    protocols |= set() if cls in (dynops.Plan, dynops.PackedMatrix) else {"__init__"}
    return sorted(name for name in names if name in protocols or not name.startswith("_"))


def signatures():
    """None stands for an attribute."""
    found = {}
    for name, value in public_objects():
        found[name] = None if inspect.isclass(value) else _parameters(value)
        for own in _members(value) if inspect.isclass(value) else ():
            member = getattr(value, own, None)
            found[f"{name}.{own}"] = _parameters(member) if inspect.isroutine(member) else None
    return found


def _types_in(annotation):
    return [annotation, *(own for inner in typing.get_args(annotation) for own in _types_in(inner))]


def commands(command=None, path="dynops"):
    """Each argument is under its position, and each option under all of its flags and choices."""
    command, own = command or typer.main.get_command(app), {}
    for position, p in enumerate(command.params):
        flags = [str(position)] if p.param_type_name == "argument" else p.opts + p.secondary_opts
        facts = {"required": p.required, "default": str(p.default), "values": p.nargs}
        own |= dict.fromkeys(flags, facts | {"repeats": p.multiple})
        for kind in _types_in(getattr(command.callback, "__annotations__", {}).get(p.name)):
            if typing.get_origin(kind) is typing.Literal:
                own |= {f"{flags[0]} {choice}": {} for choice in typing.get_args(kind)}
    found = {path: own}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def declarations():
    """The functions and constants of the C headers."""
    text = "".join(path.read_text() for own in include_folders() for path in own.rglob("*.h"))
    text = " ".join(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).split())
    functions = re.findall(r"(?:const )?\w+ \*?acl\w+\([^()]*\)(?=;)", text)
    constants = re.findall(r"\b(?:ACL|ACLNN|DYNOPS_ERR)_\w+(?: \d+)?", text)
    return sorted({*functions, *constants})


def describe():
    return {"python": signatures(), "commands": commands(), "c": declarations()}


if __name__ == "__main__":
    print(json.dumps(describe()))
