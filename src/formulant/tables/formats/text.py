"""Text streams: decompression, decoding, and the guard against spreadsheet formula injection."""

import codecs
import gzip
import re
from collections.abc import Buffer
from io import BufferedReader, RawIOBase, TextIOWrapper
from typing import IO

from formulant.errors import InputError
from formulant.tables.limits import check_decompressed_size
from formulant.tables.numbers import PLAIN_NUMBER

# The buffer size of input streams, and so the number of bytes that `peek` can return.
PEEK_SIZE = 1 << 20
# Other single-byte code pages are left out: a header is too short to separate them from
# Windows-1252, whose `m³` is `mł` in Windows-1250. Windows-1254 has the same Western letters, and
# with it among the candidates, `café` no longer ties with the Cyrillic `cafй`.
_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949"),
)
_FORMULA_START = re.compile(r"'*(\s*[-+=@]|[\t\r])")
# Signs alone, or a sign before a word or a quantity: `+/-`, `+ve`, `-80 °C`.
_SIGNED_LABEL = re.compile(r"[-+]([-+/]*|[\d.]*([ °%]|[^\W\d])*)")


def open_gzip(stream: IO[bytes]) -> BufferedReader:
    """Return the decompressed stream, which raises `InputError` above the size limit."""
    return BufferedReader(_BoundedGzipReader(stream), PEEK_SIZE)


class _BoundedGzipReader(RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self._file = gzip.GzipFile(fileobj=stream, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        byte_count = self._file.readinto(buffer)
        check_decompressed_size(self._file.tell())
        return byte_count


def decode_stream(stream: BufferedReader, encoding: str | None) -> tuple[IO[str], list[str]]:
    """Return the text with universal newlines, and a note if it was detected not to be UTF-8."""
    if encoding is not None:
        try:
            return TextIOWrapper(stream, encoding), []
        except LookupError:
            raise InputError(
                f"`encoding` must be a text encoding such as cp1251, got {encoding!r}."
            ) from None
    import chardet

    # Lines of plain ASCII are no evidence, and their digits would outweigh the lines that are.
    lines = stream.peek().splitlines(keepends=True)
    sample = b"".join(line for line in lines if not line.isascii() or b"\0" in line)
    detected = chardet.detect(sample, include_encodings=_CANDIDATE_ENCODINGS)["encoding"]
    if detected is None:
        raise InputError("This is not a text file, a workbook or a Parquet file.")
    is_utf8 = codecs.lookup(detected).name.startswith("utf-8")
    note = f"Decoded the file as {detected}. If its text looks wrong, set `encoding`."
    return TextIOWrapper(stream, detected), [] if is_utf8 else [note]


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet could run it as a formula."""
    is_inert = len(text) < 2 or not _FORMULA_START.match(text)
    if is_inert or PLAIN_NUMBER.fullmatch(text) or _SIGNED_LABEL.fullmatch(text):
        return text
    return f"'{text}"


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text) else text
