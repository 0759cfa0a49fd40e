"""Deletion vectors in the three forms that Delta stores them in."""

import base64
import string
import struct
import uuid
import zlib

from pyroaring import BitMap64

_MAGIC = 1681511377
_BASE85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"


def _z85(data):
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(_BASE85, _Z85))


def write_vector(root, number, rows, storage):
    """Stores the positions as "inline", "relative" or "absolute", and returns the descriptor."""
    positions = BitMap64(rows)
    positions.run_optimize()
    bitmap = struct.pack("<I", _MAGIC) + positions.serialize()
    sizes = {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    if storage == "inline":
        return {"storageType": "i", "pathOrInlineDv": _z85(bitmap)} | sizes

    name = uuid.UUID(int=number, version=4)
    path = root / "dv" / f"deletion_vector_{name}.bin"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    kind, location = {"relative": ("u", "dv" + _z85(name.bytes)), "absolute": ("p", path.as_uri())}[storage]
    return {"storageType": kind, "pathOrInlineDv": location, "offset": 1} | sizes
