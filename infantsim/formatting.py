"""Formats counts, lists and ranges for messages and reports."""

from collections.abc import Callable, Collection, Iterable


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_list(items: Iterable[object], max_items: int = 8, separator: str = ", ") -> str:
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return separator.join(names[:max_items]) + suffix


def join_with_and(items: Iterable[object]) -> str:
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last


def format_range(values: Collection[float], format_value: Callable[[float], str]) -> str:
    """Return "minimum to maximum", or one value if both format identically."""
    return " to ".join(dict.fromkeys(map(format_value, (min(values), max(values)))))
