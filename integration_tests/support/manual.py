"""The pages of the manual, and what they hold."""

from __future__ import annotations

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]

_FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)


def text_of(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def prose(page: Path) -> str:
    return _FENCED.sub("", text_of(page))


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in targets]


def anchors(page: Path) -> set[str]:
    """As GitHub and GitLab make them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page: Path) -> list[tuple[str, str, str]]:
    """The path, language and text of each. A block after a line that ends in "`path`:" is a file."""
    return re.findall(r"(?:`([\w./-]+)`:\n\n)?^```(\w+)\n(.*?)^```$", text_of(page), re.MULTILINE | re.DOTALL)


def assert_shows(printed: str, shown: list[str]) -> None:
    """A page shows some of the lines that a command prints, in which "..." stands for any text."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for each in filter(str.strip, shown):
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in each.split("..."))
        assert any(re.fullmatch(pattern, line) for line in lines), f"{each}\nis not, in this order, in\n{printed}"
