"""Runs scans and jobs through the local binary.

Only exit status 0 makes a run whole: a killed process leaves a stream that can look complete.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from ._errors import Error, RequestError, UnavailableError
from ._job import Job, Status
from ._options import Command
from ._scan import Scan
from ._wording import for_python

_ERRORS = {2: RequestError, 75: UnavailableError}


class Binary:
    """The binary, with the environment and the working directory of this moment.

    The environment holds credentials, so a pickle leaves it out, and the process that loads one gives its own.
    """

    def __init__(self) -> None:
        self._program = _find_program()
        self._directory = os.getcwd()
        self._environment = _environment()

    def __getstate__(self) -> tuple[str, str]:
        return self._program, self._directory

    def __setstate__(self, state: tuple[str, str]) -> None:
        # Nothing here may raise: a `multiprocessing.Pool` waits for ever on a task that it cannot load.
        self._program, self._directory = state
        self._environment = _environment()

    def scan(self, command: Command, threads: int | None) -> Scan:
        command = command | {"format": "arrow"} | ({"threads": threads} if threads else {})
        no_rows, status = self._run_to_end(command | {"limit": 0})
        schema = pa.schema(map(_without_views, pa.ipc.open_stream(no_rows).schema))
        command.pop("timestamp", None)
        command["version"] = status["version"]
        return Scan(schema, status["version"], partial(self._batches, command, schema))

    def submit(self, command: Command) -> Job:
        _, status = self._run_to_end(command)
        return Job(status["id"], lambda _: dict(status))

    def _run_to_end(self, command: Command) -> tuple[bytes, Status]:
        with tempfile.TemporaryDirectory(prefix="deltasplit-") as folder:
            report = Path(folder, "report.json")
            with self._run(command | {"report": report}) as stdout:
                output = stdout.read()
            return output, json.loads(report.read_bytes())

    def _batches(self, command: Command, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self._run(command) as stdout:
            for batch in pa.ipc.open_stream(stdout):
                yield batch.cast(schema)

    @contextmanager
    def _run(self, command: Command) -> Iterator[IO[bytes]]:
        """Gives the standard output of `scan`, and raises afterwards unless the process succeeded."""
        # A pickle may have come from a machine that has other paths.
        program = shutil.which(self._program) or _find_program()
        directory = self._directory if os.path.isdir(self._directory) else None
        with tempfile.TemporaryDirectory(prefix="deltasplit-") as folder, tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                [program, *_arguments(command, Path(folder))],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=directory,
                env=self._environment,
            ) as process:
                assert process.stdout
                try:
                    yield process.stdout
                except (pa.ArrowException, OSError):
                    # A failed run cuts its stream short, and says why on standard error.
                    process.stdout.close()
                    if process.wait() == 0:
                        raise
                except BaseException:
                    process.kill()
                    process.wait()
                    raise
                else:
                    process.stdout.read()
            if process.returncode != 0:
                errors.seek(0)
                raise _failure(process.returncode, errors.read().decode(errors="replace"))


def _find_program() -> str:
    named = os.environ.get("DELTASPLIT_BIN")
    program = shutil.which(named or "deltasplit")
    if not program:
        missing = f"DELTASPLIT_BIN names {named}, which is not a program" if named else "deltasplit is not on PATH"
        raise Error(f"{missing}; install the binary and set DELTASPLIT_BIN, or set DELTASPLIT_COORDINATOR")
    return os.path.abspath(program)


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "DELTASPLIT_COORDINATOR"}


def _arguments(command: Command, folder: Path) -> list[str]:
    """Values follow `=` and the table follows `--`, so that no text is taken for a flag."""
    flags = []
    for name, value in command.items():
        if name in ("where", "filter"):
            # In a file, a filter may start with `@`, and be longer than an argument can.
            (folder / name).write_text(value, encoding="utf-8")
            value = f"@{folder / name}"
        elif name in ("columns", "partition_by"):
            flags += [f"--{name.replace('_', '-')}={column}" for column in value]
            continue
        elif name == "header":
            flags += [] if value else ["--no-header"]
            continue
        if name != "table":
            flags.append(f"--{name.removesuffix('_seconds').replace('_', '-')}={value}")
    return ["scan", "--quiet", *flags, "--", command["table"]]


def _failure(code: int, stderr: str) -> Error:
    if code < 0:
        return Error(f"deltasplit was killed by signal {-code}")
    message = stderr.strip().removeprefix("error: ") or f"deltasplit exited with status {code}"
    return _ERRORS.get(code, Error)(for_python(message))


def _without_views(field: pa.Field) -> pa.Field:
    """The type that a cluster would send."""
    kind = field.type
    if pa.types.is_string_view(kind):
        kind = pa.string()
    elif pa.types.is_binary_view(kind):
        kind = pa.binary()
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_without_views(kind.key_field), _without_views(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_without_views(kind.value_field))
    return field.with_type(kind)
