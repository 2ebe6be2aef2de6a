"""Formats text for a terminal: escaping, aligned tables, counts, sizes and percentages."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

__all__ = [
    "escape_unprintable",
    "format_count",
    "format_percentage",
    "format_size",
    "format_table",
    "truncate_text",
]

_MAX_COLUMN_WIDTH = 64  # A wider cell shifts the rest of its own row, but no other row.


def escape_unprintable(text: str) -> str:
    """Replace control characters, which a terminal could interpret, with escape sequences.

    >>> print(escape_unprintable("é\\x1b[2J\\n"))
    é\\x1b[2J\\n
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, truncated with an ellipsis if it exceeds `max_length` characters."""
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def format_count(count: int, noun: str) -> str:
    """Format a count with the singular or plural of `noun`.

    >>> format_count(1, "file"), format_count(1200, "file")
    ('1 file', '1,200 files')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_size(nbytes: float) -> str:
    """Format a size with three significant digits.

    >>> format_size(999), format_size(1234), format_size(999_999), format_size(25e9)
    ('999 B', '1.23 kB', '1 MB', '25 GB')
    """
    for unit in "B", "kB", "MB", "GB":
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} TB"


def format_percentage(count: int, total: int) -> str:
    """Format `count / total` as a percentage, without rounding to 0% or 100%.

    >>> [format_percentage(count, 9999) for count in (0, 1, 3333, 9998, 9999)]
    ['0%', '<0.1%', '33.3%', '>99.9%', '100%']
    """
    percent = 100 * count / total
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{round(percent, 1):g}%"


def format_table(
    rows: Iterable[Sequence[str]], alignments: str, indent: str = "  "
) -> Iterator[str]:
    """Yield the lines of a table. `alignments` has "<" or ">" for each column.

    >>> print(*format_table([("name", "n"), ("名", "10")], "<>", ""), sep="\\n")
    name   n
    名    10
    """
    cells = [
        [(text, _get_display_width(text)) for text in map(escape_unprintable, row)] for row in rows
    ]
    column_widths = [
        max((width for _, width in column if width <= _MAX_COLUMN_WIDTH), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        padded_cells = []
        for (text, width), column_width, alignment in zip(
            row, column_widths, alignments, strict=True
        ):
            padding = " " * (column_width - width)
            padded_cells.append(text + padding if alignment == "<" else padding + text)
        yield indent + "  ".join(padded_cells).rstrip()


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide_count = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide_count - sum(unicodedata.combining(char) > 0 for char in text)
