"""Parquet footers that are wrong in ways that real writers get them wrong."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.cli import run, scan
from support.delta import Table
from support.folders import assert_same_rows, folder_rows, manifest

# Enough for a row group to be copied.
ROWS = pa.table({"id": range(70_000), "text": pa.repeat("the same", 70_000)})
# In Thrift's compact protocol, a field starts with its distance from the one before, and its type.
TWO_FIELDS_ON, I64 = 0x20, 6


def chunks(path):
    metadata = pq.read_metadata(path)
    return [metadata.row_group(0).column(column) for column in range(metadata.num_columns)]


def i64_two_fields_on(number):
    zigzag = number << 1
    *first, last = [zigzag >> shift & 0x7F for shift in range(0, zigzag.bit_length() or 1, 7)]
    return bytes([TWO_FIELDS_ON | I64, *(group | 0x80 for group in first), last])


def claim_dictionaries_at_zero(path):
    """Puts dictionary_page_offset (field 11) after each data_page_offset (9), which follows the stored size (7)."""
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8]
    for chunk in chunks(path):
        anchor = i64_two_fields_on(chunk.total_compressed_size)[1:] + i64_two_fields_on(chunk.data_page_offset)
        before, after = footer.split(anchor)
        footer = before + anchor + i64_two_fields_on(0) + bytes([after[0] - TWO_FIELDS_ON]) + after[1:]
    path.write_bytes(content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """No column has a dictionary, but the footer gives each one at offset 0."""
    table = Table(tmp_path_factory.mktemp("footers") / "t", ROWS.schema)
    add = table.write(ROWS, compression="none", use_dictionary=False, write_page_index=True, max_rows_per_page=5000)
    table.file = table.file_path(add)
    claim_dictionaries_at_zero(table.file)
    assert [chunk.dictionary_page_offset for chunk in chunks(table.file)] == [0, 0]
    table.add(add | {"size": table.file.stat().st_size})
    return table


def test_a_dictionary_offset_of_zero_is_ignored(table):
    assert_same_rows(scan(table), ROWS)
    assert_same_rows(scan(table, "--where", "id >= 61234"), ROWS[61_234:])


def test_a_copied_chunk_loses_its_dictionary_offset_of_zero(table, tmp_path):
    run("scan", table, "--compression", "none", "--output", f"{tmp_path}/")
    assert_same_rows(folder_rows(tmp_path), ROWS)
    [part] = manifest(tmp_path)["parts"]
    # Encoding would give the one text a dictionary, and so another size.
    copied = [(chunk.total_compressed_size, chunk.dictionary_page_offset) for chunk in chunks(tmp_path / part["path"])]
    assert copied == [(chunk.total_compressed_size, None) for chunk in chunks(table.file)]
