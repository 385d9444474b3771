"""Quantities and lists, as the text and the page both say them."""

from collections.abc import Iterable

MOST_LISTED = 8


def listed(names: Iterable[str], most: int = MOST_LISTED) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    return _scaled(count, "B", "kB", "MB", "GB", "TB")


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, "ns", "µs", "ms", "s")


def _scaled(amount: float, *units: str) -> str:
    """Each unit is a thousand of the one before."""
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}"
