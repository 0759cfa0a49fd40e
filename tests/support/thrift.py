"""Takes a Parquet file apart into its footer and pages, and puts it together again after a test has changed them.

with edited(path) as file:
    file.footer[NUM_ROWS] = 7                 # fields go by their ids in parquet.thrift
    file.chunks[0].pages[0].body += b"x"      # sizes and offsets follow, unless the test sets them
"""

import io
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
# Fields of FileMetaData.
SCHEMA, NUM_ROWS, ROW_GROUPS, COLUMN_ORDERS = 2, 3, 4, 7
# Fields of PageHeader.
UNCOMPRESSED_SIZE, COMPRESSED_SIZE, DATA_HEADER, DICTIONARY_HEADER, DATA_HEADER_V2 = 2, 3, 5, 7, 8
# Each codec's number in a footer, by its name in pyarrow.
CODECS = {"snappy": 1, "gzip": 2, "brotli": 4, "zstd": 6, "lz4_raw": 7}


class Struct(dict):
    """Values by field id. `kinds` has their types."""

    def __init__(self):
        self.kinds = {}

    def put(self, field, kind, value):
        self[field], self.kinds[field] = value, kind
        return self


class List(list):
    """`claimed` is a length to write in place of the true one."""

    def __init__(self, kind, items):
        super().__init__(items)
        self.kind, self.claimed = kind, None


def varint(number):
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _read_varint(stream):
    [byte] = stream.read(1)
    return byte if byte < 128 else byte - 128 + (_read_varint(stream) << 7)


def decode(stream, kind=STRUCT):
    """One value of the compact protocol. Parquet has no maps or sets."""
    if kind in (I16, I32, I64):
        half, negative = divmod(_read_varint(stream), 2)
        return ~half if negative else half
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        [head] = stream.read(1)
        length = head >> 4 if head < 0xF0 else _read_varint(stream)
        return List(head & 15, [decode(stream, head & 15) for _ in range(length)])
    if kind != STRUCT:
        return stream.read(8 if kind == DOUBLE else 1)
    fields, field = Struct(), 0
    while head := stream.read(1)[0]:
        step, member = divmod(head, 16)
        field = field + step if step else decode(stream, I16)
        fields.put(field, member, member == TRUE if member in (TRUE, FALSE) else decode(stream, member))
    return fields


def encode(value, kind=STRUCT):
    if kind in (I16, I32, I64):
        return varint(2 * value if value >= 0 else 2 * ~value + 1)
    if kind == BINARY:
        return varint(len(value)) + value
    if kind == LIST:
        length = value.claimed or len(value)
        head = bytes([length << 4 | value.kind]) if length < 15 else bytes([0xF0 | value.kind]) + varint(length)
        return head + b"".join(encode(item, value.kind) for item in value)
    if kind != STRUCT:
        return value
    encoded, previous = b"", 0
    for field in sorted(value):
        member, step = value.kinds[field], field - previous
        encoded += bytes([step << 4 | member]) if step < 16 else bytes([member]) + encode(field, I16)
        encoded += b"" if member in (TRUE, FALSE) else encode(value[field], member)
        previous = field
    return encoded + b"\0"


def read_footer(content):
    return decode(io.BytesIO(content[-8 - int.from_bytes(content[-8:-4], "little") :]))


def _with_footer(body, footer):
    encoded = encode(footer)
    return body + encoded + len(encoded).to_bytes(4, "little") + b"PAR1"


@contextmanager
def edited_footer(path):
    """Gives the footer alone, and stores it just as the test leaves it."""
    content = path.read_bytes()
    footer = read_footer(content)
    yield footer
    path.write_bytes(_with_footer(content[: -8 - int.from_bytes(content[-8:-4], "little")], footer))


@dataclass
class Page:
    header: Struct
    body: bytes

    def replace(self, old, new, occurrence=0):
        parts = self.body.split(old)
        assert len(parts) > occurrence + 1, f"{old!r} is not in {self.body[:80]!r}"
        self.body = old.join(parts[: occurrence + 1]) + new + old.join(parts[occurrence + 1 :])


class Chunk:
    """The pages of one column of one row group. The file must be uncompressed, with no indexes or checksums."""

    def __init__(self, content, column):
        self.column, self.metadata, self.pages = column, column[3], []
        self.name = b".".join(self.metadata[3]).decode()
        self._compress = bytes
        start = self.metadata.get(11) or self.metadata[9]
        stream = io.BytesIO(content[start : start + self.metadata[7]])
        while stream.tell() < self.metadata[7]:
            header = decode(stream)
            self.pages.append(Page(header, stream.read(header.pop(COMPRESSED_SIZE))))
            del header[UNCOMPRESSED_SIZE]

    def compress(self, codec, number=None):
        """`codec` is a name in CODECS, or a function with the `number` to put in the footer."""
        self.metadata[4] = number or CODECS[codec]
        self._compress = codec if number else lambda body: pa.compress(body, codec, asbytes=True)

    def write(self, out):
        start, offsets, uncompressed = len(out), {}, 0
        for page in self.pages:
            offsets.setdefault(11 if DICTIONARY_HEADER in page.header else 9, len(out))
            stored = self._compress(page.body)
            page.header.setdefault(UNCOMPRESSED_SIZE, len(page.body))
            page.header.setdefault(COMPRESSED_SIZE, len(stored))
            header = encode(page.header)
            out += header + stored
            uncompressed += len(header) + len(page.body)
        self.metadata.update(offsets | {6: uncompressed, 7: len(out) - start})


class File:
    def __init__(self, content):
        self.footer = read_footer(content)
        self.chunks = [Chunk(content, column) for group in self.footer[ROW_GROUPS] for column in group[1]]

    def chunk(self, name):
        return next(chunk for chunk in self.chunks if chunk.name == name)


@contextmanager
def edited(path):
    file = File(path.read_bytes())
    yield file
    out = bytearray(b"PAR1")
    for chunk in file.chunks:
        chunk.write(out)
    path.write_bytes(_with_footer(out, file.footer))
