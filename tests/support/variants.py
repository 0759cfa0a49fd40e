"""Just enough of the Variant binary encoding to write small values."""

import struct


def metadata(*names):
    """The dictionary of an object's field names, which must be sorted."""
    return bytes([0x11, len(names), *_offsets([name.encode() for name in names])]) + "".join(names).encode()


def value(item, names=()):
    """Encodes None, a boolean, an integer, a short string, a list or a dict whose keys are among `names`."""
    if item is None or isinstance(item, bool):
        return {None: b"\x00", True: b"\x04", False: b"\x08"}[item]
    if isinstance(item, int):
        return b"\x18" + struct.pack("<q", item)
    if isinstance(item, str):
        return bytes([len(item.encode()) << 2 | 1]) + item.encode()
    if isinstance(item, list):
        parts = [value(element, names) for element in item]
        return bytes([3, len(parts), *_offsets(parts)]) + b"".join(parts)
    keys = sorted(item)
    parts = [value(item[key], names) for key in keys]
    return bytes([2, len(parts), *map(names.index, keys), *_offsets(parts)]) + b"".join(parts)


def _offsets(parts):
    return [sum(map(len, parts[:count])) for count in range(len(parts) + 1)]
