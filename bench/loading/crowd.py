"""Clients that each stream a table too large for any buffer, so that a job lasts until its rows are read."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from support.cli import Client, start
from support.delta import numbered_table

FILES, ROWS_PER_FILE, ROW_BYTES = 12, 2000, 1000


class Crowd:
    """Of every ten clients, five read, two stall, one is frozen and two vanish. None reads until it is told to."""

    def __init__(self, stack: ExitStack, folder: Path, flags: list[str]) -> None:
        self.table = numbered_table(folder / "large", files=FILES, rows_per_file=ROWS_PER_FILE, width=ROW_BYTES)
        self.readers: list[Client] = []
        self.stalled: list[Client] = []
        self.frozen: list[Client] = []
        self.vanishing: list[Client] = []
        self._stack, self._flags = stack, flags

    def client(self) -> Client:
        command = start("scan", self.table, "--split-files", 2, "--format", "arrow", *self._flags)
        client: Client = self._stack.enter_context(command)
        return client

    def arrive(self, clients: int) -> None:
        groups = [self.readers] * 5 + [self.stalled] * 2 + [self.frozen] + [self.vanishing] * 2
        for number in range(clients):
            groups[number % len(groups)].append(self.client())

    def wait_for_admission(self) -> None:
        """A client prints the schema once its job is planned."""
        for client in self.readers + self.stalled + self.frozen + self.vanishing:
            client.stdout.peek(1)

    def misbehave(self) -> None:
        for client in self.frozen:
            client.process.send_signal(signal.SIGSTOP)
        for client in self.vanishing:
            client.process.kill()


def read_all(clients: list[Client]) -> list[str]:
    """Reads from all at once, and returns what went wrong."""
    with ThreadPoolExecutor(len(clients)) as pool:
        return [problem for problem in pool.map(_read, clients) if problem]


def _read(client: Client) -> str | None:
    # Copies, since a batch's own column would keep all of the batch in memory.
    ids: list[int] = []
    # A stream that breaks shows in the exit status.
    with suppress(pa.ArrowException, OSError):
        for batch in pa.ipc.open_stream(client.stdout):
            ids += batch["id"].to_pylist()
    result = client.finish(code=None)
    if result.code != 0:
        return f"a large job exited with {result.code}: {result.stderr.strip()}"
    return None if sorted(ids) == list(range(FILES * ROWS_PER_FILE)) else "a large job has the wrong rows"
