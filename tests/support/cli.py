"""Runs the real binary. Whatever else a test checks, a panic fails it."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from support.environment import environment

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("DELTASPLIT_BIN") or ROOT / "target/debug/deltasplit").resolve()
# Only tests/upgrade uses it. It is read here, before the tests clear their environment.
PREVIOUS_BINARY = os.environ.get("DELTASPLIT_PREVIOUS_BIN")


def command(*args, binary=BINARY):
    return [str(binary), *map(str, args)]


@dataclass
class Result:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    def json(self):
        return json.loads(self.stdout)

    def rows(self):
        """Stdout as NDJSON, with fractions kept exact."""
        return [json.loads(line, parse_float=Decimal) for line in self.stdout.splitlines()]

    def arrow(self):
        return pa.ipc.open_stream(self.stdout).read_all()


def _check(args, result, code):
    shown = " ".join(map(str, args))[:2000]
    assert "panicked" not in result.stderr, f"{shown}\n{result.stderr}"
    assert code is None or result.code == code, f"exit status {result.code}, not {code}: {shown}\n{result.stderr}"
    return result


def run(*args, code=0, stdin=b"", env=None, cwd=None, timeout=120, binary=BINARY):
    """Runs a command to its end and asserts its exit status, unless `code` is None."""
    done = subprocess.run(
        command(*args, binary=binary), input=stdin, capture_output=True, env=environment(env), cwd=cwd, timeout=timeout
    )
    return _check(args, Result(done.returncode, done.stdout, done.stderr.decode(errors="replace")), code)


def scan(table, *args, **options):
    """The rows of a scan, as an Arrow table."""
    return run("scan", table, *args, "--format", "arrow", **options).arrow()


def ids(table, *args, **options):
    """The sorted `id` column of a scan."""
    return sorted(scan(table, *args, **options)["id"].to_pylist())


class Client:
    """A command that is still running. It stalls until the test reads `stdout`."""

    def __init__(self, args, process, errors):
        self.args = args
        self.process = process
        self.stdout = process.stdout
        self._errors = errors

    @property
    def stderr(self):
        """What it has written so far."""
        descriptor = self._errors.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def finish(self, code=0, timeout=120):
        """Reads the rest of stdout, waits for the end, and asserts the exit status unless `code` is None."""
        rest = b"" if self.stdout.closed else self.stdout.read()
        return _check(self.args, Result(self.process.wait(timeout), rest, self.stderr), code)


@contextmanager
def start(*args, env=None, cwd=None, stdin=subprocess.DEVNULL, binary=BINARY):
    """Starts a command, and kills it on the way out if it is still running."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command(*args, binary=binary),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment(env),
            cwd=cwd,
        )
        client = Client(args, process, errors)
        try:
            yield client
        finally:
            process.kill()
            process.wait()
            process.stdout.close()
            if process.stdin:
                with suppress(BrokenPipeError):
                    process.stdin.close()
        assert "panicked" not in client.stderr, client.stderr
