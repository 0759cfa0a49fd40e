"""The peers' checksums, kept beside the tables: taking them costs more than most workloads do."""

import hashlib
import json
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from speed import process
from speed.environment import module_command
from speed.workloads import Workload

Checksums = dict[str, int]


def of_output(scratch: Path) -> Checksums:
    with process.scratch_folder() as own:
        process.run(module_command("checksums", scratch), process.Sink.FILE, own)
        return dict(json.loads((own / "stdout").read_text()))


def differences(found: Checksums, expected: Checksums) -> list[str]:
    return sorted(name for name in found | expected if found.get(name) != expected.get(name))


class Answers:
    """What each peer gave for one workload, from disk or from S3."""

    def __init__(self, w: Workload) -> None:
        # The hash function is polars's, and may change with its version.
        method = Path(__file__).with_name("checksums.py").read_text() + version("polars")
        question = f"{replace(w, endpoint='')} {w.table.stat().st_mtime_ns} {method}"
        self._path = w.table.parent / "checksums" / f"{w.name}-{hashlib.sha256(question.encode()).hexdigest()[:16]}"
        self._source = "s3" if w.endpoint else "disk"
        self._known: dict[str, Checksums] = json.loads(self._path.read_text()) if self._path.exists() else {}

    def get(self, peer: str) -> Checksums | None:
        return self._known.get(self._key(peer))

    def put(self, peer: str, checksums: Checksums) -> None:
        self._known[self._key(peer)] = checksums
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(self._known))

    def most_common(self) -> Checksums | None:
        votes = Counter(tuple(sorted(checksums.items())) for checksums in self._known.values())
        return dict(votes.most_common(1)[0][0]) if votes else None

    def _key(self, peer: str) -> str:
        return f"{peer} {version(peer)} {self._source}"
