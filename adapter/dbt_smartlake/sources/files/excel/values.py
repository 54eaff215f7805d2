"""A cell's value as text, in one spelling whatever the language of the Excel that saved it."""

from __future__ import annotations

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal

Value = str | bool | int | float | date | datetime | time | timedelta


class Padded(int):
    """A whole number whose format gives it leading zeros."""

    text: str


def padded(number: int, padding: str) -> Padded:
    """The digits fill the format's zeros from the right, and the first zero takes those that are left over."""
    places = padding.count("0")
    digits = str(number).zfill(places)
    spare = len(digits) - places
    value = Padded(number)
    value.text = digits[:spare] + padding.replace("0", "{}").format(*digits[spare:])
    return value


def is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def text_of(value: Value) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, Padded):
        return value.text
    if isinstance(value, timedelta):
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        seconds = _short(f"{rest.seconds:02}.{rest.microseconds:06}")
        return f"{'-' if value < timedelta() else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    return _short(str(value)).removesuffix(" 00:00:00")


def _number(value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    if value.is_integer():
        return str(int(value if abs(value) < 1e15 else Decimal(repr(value))))
    # Excel shows 15 digits. Those behind them are the noise of binary fractions, as in 0.1 + 0.2.
    text = f"{value:.15g}"
    return f"{Decimal(text):f}" if "e" in text else text


def _short(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text
