"""What a server's process holds, as Linux reports it."""

import os
import re
from pathlib import Path


def memory_bytes(server):
    """Resident memory, without the pages of the program's own file."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) << 10


def file_handles(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))
