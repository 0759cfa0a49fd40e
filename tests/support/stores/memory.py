"""Objects in memory, with the reads and listings that the clouds have in common."""

import itertools
import re
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime

from support.stores.bucket import Bucket
from support.stores.web import Reply, WebServer, error

# So small that every listing takes several pages.
PAGE_SIZE = 3


@dataclass
class Blob:
    content: bytes
    generation: int
    modified: datetime

    @property
    def headers(self):
        return {"ETag": f'"{self.generation}"', "Last-Modified": format_datetime(self.modified, usegmt=True)}


class MemoryStore(WebServer, Bucket):
    """One bucket. `serve` sees one request at a time, which makes conditional writes atomic."""

    def __init__(self):
        super().__init__()
        self.endpoint = self.url
        self.blobs = {}
        self.bearer_tokens = set()
        self._generations = itertools.count(1)
        self._lock = threading.RLock()

    def handle(self, request):
        with self._lock:
            return self.serve(request)

    def put(self, key, content):
        with self._lock:
            self.blobs[key] = Blob(content, next(self._generations), datetime.now(UTC))
            return self.blobs[key]

    def files(self, folder):
        prefix = f"{folder}/"
        with self._lock:
            return {key[len(prefix) :]: blob.content for key, blob in self.blobs.items() if key.startswith(prefix)}

    def read(self, request, blob):
        size = len(blob.content)
        if "Range" not in request.headers:
            return Reply(200, blob.content, blob.headers)
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers["Range"]).groups()
        start = int(first) if first else max(0, size - int(last))
        end = min(size, int(last) + 1) if first and last else size
        if start >= size:
            return error(416, "InvalidRange")
        return Reply(206, blob.content[start:end], blob.headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"})

    def page(self, query, start):
        """The (name, blob) pairs from `start` on, with None for a folder, and where the next page starts."""
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for key, blob in self.blobs.items():
            if key.startswith(prefix):
                cut = key.find(delimiter, len(prefix)) if delimiter else -1
                entries[key if cut < 0 else key[: cut + 1]] = blob if cut < 0 else None
        names = sorted(name for name in entries if name >= start)
        return [(name, entries[name]) for name in names[:PAGE_SIZE]], next(iter(names[PAGE_SIZE:]), None)
