"""The `dynops` command."""

import importlib.util
import itertools
import logging
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

import dynops
from dynops.cli.commands import bench, cache, cc, logdet, matmul, new, profile, stft, tune, verify
from dynops.cli.io.terminal import show_facts
from dynops.cli.signals import interrupted_once, on_termination, unwind
from dynops.core import tables
from dynops.core.device import host_device
from dynops.core.errors import show_bytes
from dynops.core.target import host_target
from dynops.runtime.devices import gpu_backend

NOTABLE_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "neon")


def _gpus() -> dict[str, str]:
    """Describe each GPU by its name, or say why there is none."""
    if not importlib.util.find_spec("triton"):
        return {"gpu": "none, without dynops[cuda]"}
    found: dict[str, str] = {}
    try:
        for index in itertools.count():
            gpu = (backend := gpu_backend(index)).gpu
            found[backend.name] = (
                f"{gpu.properties.label}, {gpu.properties.multiprocessors} multiprocessors, "
                f"{show_bytes(gpu.memory_bytes)}, triton {version('triton')}"
            )
    except dynops.Error as error:
        return found or {"gpu": f"none: {str(error).partition('. ')[0]}"}
    return found


def info() -> None:
    """Show the CPU and the GPUs that kernels are compiled for, and the limits in force."""
    gpus = _gpus()  # first, because a GPU can lower the table budget
    target, device = host_target(), host_device()
    caches = (device.l1_bytes, device.l2_bytes, device.l3_bytes)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "llvmlite"))
    show_facts(
        {
            "dynops": f"{dynops.__version__} ({libraries})",
            "cpu": f"{target.cpu} ({target.triple})",
            "features": " ".join(filter(target.has, NOTABLE_FEATURES)) or "baseline",
            "vectors": f"{device.vector_bits} bits",
            "caches": ", ".join(f"L{n} {show_bytes(size)}" for n, size in enumerate(caches, 1)),
            "cores": device.cores,
            "threads": dynops.get_num_threads(),
            "memory": show_bytes(device.memory_bytes),
            **gpus,
            "table budget": show_bytes(int(tables.TABLES.maxsize)),
        }
    )


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (stft.stft, logdet.logdet, matmul.matmul):
    app.command(rich_help_panel="Operators")(command)
for tool in (new.new, verify.verify, profile.profile, tune.tune, bench.bench):
    app.command(rich_help_panel="The operator kit")(tool)
app.command(context_settings=cc.PASS_THROUGH)(cc.cc)
app.command()(info)
app.add_typer(cache.app, name="cache")


class _CompileNotices(logging.Handler):
    """A log handler that tells the user why the first run is slower."""

    explained = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.explained:
            self.explained = True
            typer.echo("Building kernels for this CPU. Later runs will reuse them.", err=True)
        typer.echo(f"  {record.getMessage()}", err=True)


_NOTICES = _CompileNotices()


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"dynops {dynops.__version__}")
        raise typer.Exit


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    typer.echo(f"warning: {message}", err=True)


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Log each plan and run.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")
    ] = False,
) -> None:
    """Fast math operators for arrays of any shape."""
    if debug:
        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("dynops").setLevel(logging.DEBUG)
    else:
        logging.getLogger("dynops.compile").setLevel(logging.INFO)
        logging.getLogger("dynops.compile").addHandler(_NOTICES)


def main() -> None:
    warnings.showwarning = _show_warning
    on_termination(unwind)
    try:
        with interrupted_once():
            app(prog_name="dynops")
    except (dynops.Error, MemoryError) as error:
        typer.echo(f"error: {str(error) or 'out of memory.'}", err=True)
        sys.exit(1)
