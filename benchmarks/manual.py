"""The manual's tables. Each lies between a `<!-- name -->` line and an `<!-- end -->` line."""

import re
from collections.abc import Callable
from pathlib import Path

from benchmarks import trial

DOCS = Path(__file__).parent.parent / "docs"
WRITTEN_DOCS = Path(trial.FOLDER or DOCS)
TABLE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def shown(lead: float) -> str:
    """A speed-up, to two figures."""
    return f"{lead:.{2 if lead < 1 else 1 if lead < 9.95 else 0}f}"


def fill(page: Path, text_of: Callable[[str], str | None]) -> None:
    """Rewrite a page's tables with the text for each one's name. A table without text stays."""

    def filled(match: re.Match[str]) -> str:
        return match[1] + text + match[3] if (text := text_of(match[2])) else match[0]

    text = TABLE.sub(filled, page.read_text(encoding="utf-8"))
    WRITTEN_DOCS.mkdir(parents=True, exist_ok=True)
    (page if WRITTEN_DOCS == DOCS else WRITTEN_DOCS / page.name).write_text(text, encoding="utf-8")
