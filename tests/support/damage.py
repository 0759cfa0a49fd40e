"""Damages data files. A scan that still succeeds has not read the damaged part."""

import pyarrow.parquet as pq


def _overwrite(path, start, length):
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * length)


def damage_chunk(path, row_group, column):
    """Overwrites one column of one row group."""
    chunk = pq.read_metadata(path).row_group(row_group).column(column)
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    _overwrite(path, start, chunk.total_compressed_size)


def damage_text(path, text):
    """Gives one value of an uncompressed file an impossible length, which spoils only its page."""
    content = path.read_bytes()
    assert content.count(text.encode()) == 1
    _overwrite(path, content.index(text.encode()) - 4, 4)


def damage_bloom_filter(path, row_group, column):
    """Overwrites one filter, with its header."""
    chunk = pq.read_metadata(path).row_group(row_group).column(column)
    _overwrite(path, chunk.bloom_filter_offset, chunk.bloom_filter_length)
