"""What the command line chose, as each part gets it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    binary: Path
    tables: Path
    scale: float
    peers: Sequence[str]
    workloads: Sequence[str]
    rounds: int
