"""Plain-text formatting of numbers and tables."""

from collections.abc import Iterable, Sequence

from formulant.metrics import format_score

Cell = str | float | None


def format_cell(value: Cell) -> str:
    """Format a float to four significant digits. Integers and strings are unchanged."""
    return str(value) if isinstance(value, int | str) else format_score(value)


def format_readable(value: Cell) -> str:
    """Format like `format_cell`, but write 1e3 to 1e8 without an exponent, as `what-if.js` does."""
    if isinstance(value, float) and 1e3 <= abs(value) < 1e8:
        return f"{value:.0f}"
    return format_cell(value)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Format an indented table, with text columns left-aligned and the others right-aligned."""
    body = list(rows)
    columns = []
    for index, title in enumerate(header):
        values = [row[index] for row in body]
        cells = [title, *map(format_cell, values)]
        justify = str.ljust if all(isinstance(value, str) for value in values) else str.rjust
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    return "\n".join(f"  {'  '.join(line)}".rstrip() for line in zip(*columns, strict=True))


def format_level(level: float) -> str:
    """Format the level of an interval as a percentage."""
    return f"{100 * level:g}%"
