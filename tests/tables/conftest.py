import pytest

from formulant.config.common import ReadConfig
from formulant.tables import read_table


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to `data.csv` and returns its path."""

    def write_content(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_columns(write_file):
    """Return a function that reads file content with the given options into a dict of lists."""

    def read_content(content, schema=None, **options):
        table = read_table(write_file(content), schema, config=ReadConfig(**options))
        return {name: table[name].tolist() for name in table.names}

    return read_content
