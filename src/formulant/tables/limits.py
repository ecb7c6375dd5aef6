"""Size limits of tables and files."""

from formulant.errors import InputError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
MAX_LABELS = 1_000
MAX_LINE_LENGTH = 1_000_000
MAX_DECOMPRESSED_BYTES = 2_000_000_000


def find_exceeded_limit(row_count: int, column_count: int) -> str | None:
    """Describe the first limit that a table of this size exceeds, if any."""
    for count, limit, noun in (
        (column_count, MAX_COLUMNS, "columns"),
        (row_count, MAX_ROWS, "rows"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            return f"{limit:,} {noun}"
    return None


def check_size(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table of this size is too large to hold in memory."""
    if limit := find_exceeded_limit(row_count, column_count):
        raise InputError(f"The table has more than {limit}, which is the limit.")


def check_decompressed_size(byte_count: int) -> None:
    """Raise `InputError` if a compressed file expands to more than `MAX_DECOMPRESSED_BYTES`."""
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"The file decompresses to more than {MAX_DECOMPRESSED_BYTES:,} bytes, which is the"
            " limit. Provide the table as uncompressed CSV or as Parquet."
        )
