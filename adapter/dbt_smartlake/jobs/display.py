"""Times and other people's text, as terminals, logs and pages show them. Times are seconds since 1970."""

from __future__ import annotations

from datetime import datetime
from zoneinfo import ZoneInfo


def moment(seconds: float | None, pattern: str = "%Y-%m-%d %H:%M:%S", zone: str = "UTC") -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds, ZoneInfo(zone)).strftime(pattern)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 48 * 60:
        return f"{minutes // 1440}d {minutes // 60 % 24:02}h"
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def plain_text(text: str) -> str:
    """An error may quote the data, and a cause comes from the API. Control characters must not reach a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
