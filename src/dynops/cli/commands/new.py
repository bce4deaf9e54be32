"""`dynops new`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from dynops.core.errors import InvalidValueError
from dynops.runtime.registry import BUILT_IN


def new(
    folder: Annotated[Path, Argument(metavar="NAME", help="The folder to make.")],
    template: Annotated[
        Literal["elementwise", "reduce", "matmul"] | None,
        Option(help="Default: the one that suits the prototype, else elementwise."),
    ] = None,
    prototype: Annotated[Path | None, Option(help="A JSON prototype to start from.")] = None,
) -> None:
    """Start an operator: a prototype, a working kernel and a test."""
    from dynops.core.documents import Document
    from dynops.kit.define import scaffold
    from dynops.kit.define.loading import installed
    from dynops.kit.define.prototypes import checked_name, pick_prototype

    if str(folder) in (*BUILT_IN, *installed()):
        raise InvalidValueError(
            f"there is an operator called {folder} already. Choose another name."
        )
    if prototype:
        document = Document.read(prototype)
        has_several = isinstance(document.content, list) and len(document.content) > 1
        content = pick_prototype(document, folder.name if has_several else None)[1]
    else:
        template = template or "elementwise"
        try:
            name = checked_name(re.sub(r"[- ]", "_", folder.absolute().name))
        except ValueError as error:
            raise InvalidValueError(f"{error}.") from None
        content = scaffold.default_prototype(name, template)
    chosen, files = scaffold.generate(content, template)
    scaffold.write_folder(folder, files)
    for name in files:
        typer.echo(f"wrote {typer.format_filename(folder / name)}")
    command = f"dynops verify {shlex.quote(typer.format_filename(folder))}"
    typer.echo(f"It follows the {chosen} template. Next: {command}")
