"""The two releases."""

from dataclasses import dataclass
from pathlib import Path

from support import cli

PREVIOUS_COMMIT = Path(__file__).with_name("previous-commit").read_text().strip()


@dataclass(frozen=True)
class Release:
    """The functions of `support.cli`, for one binary."""

    name: str
    binary: Path

    def run(self, *args, **options):
        return cli.run(*args, binary=self.binary, **options)

    def start(self, *args, **options):
        return cli.start(*args, binary=self.binary, **options)

    def scan(self, table, *args, **options):
        return cli.scan(table, *args, binary=self.binary, **options)


OLD = Release("old", Path(cli.PREVIOUS_BINARY or "").resolve())
NEW = Release("new", cli.BINARY)
