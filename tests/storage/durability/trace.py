"""Records a command's system calls with strace, and replays them on the model of a disk."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from storage.durability.disk import Node
from support.cli import command
from support.environment import environment
from support.services import strace

FLUSHES = {"fsync", "fdatasync"}
# These flush too, though the model gives them no credit.
OTHER_FLUSHES = {"sync", "syncfs", "sync_file_range"}
_WRITES = {"write", "writev", "pwrite64", "pwritev"}
_MKDIRS = {"mkdir", "mkdirat"}
_OPENS = {"open", "openat"}
_DUPS = {"dup", "dup2", "dup3", "fcntl"}
_LINKS = {"link", "linkat"}
_RENAMES = {"rename", "renameat", "renameat2"}
_REMOVALS = {"unlink", "unlinkat", "rmdir"}
_TRACED = FLUSHES | OTHER_FLUSHES | _WRITES | _MKDIRS | _OPENS | _DUPS | _LINKS | _RENAMES | _REMOVALS
_TRACED |= {"lseek", "ftruncate", "copy_file_range"}

# With -xx, strace spells every byte of a string or of a descriptor's path in hexadecimal, so none can pass for syntax.
_HEX = r"((?:\\x[0-9a-f]{2})*)"
_STRING = re.compile(f'"{_HEX}"')
_DESCRIPTOR = re.compile(rf"(\d+)<{_HEX}")
_PATH = re.compile(rf'(?:<{_HEX}>, )?"{_HEX}"')
_UNFINISHED = " <unfinished ...>"


def _decode(text):
    return bytes.fromhex(text.replace("\\x", ""))


@dataclass(eq=False)
class Call:
    """`result` stays None if the call failed or never returned."""

    thread: int
    name: str
    arguments: str
    result: int | None = None

    @property
    def descriptors(self):
        """The number and the path of each."""
        return [(int(number), os.fsdecode(_decode(path))) for number, path in _DESCRIPTOR.findall(self.arguments)]

    def paths(self, cwd):
        pairs = [[os.fsdecode(_decode(text)) for text in pair] for pair in _PATH.findall(self.arguments)]
        return [Path(os.path.normpath(Path(cwd, folder, path))) for folder, path in pairs]

    @property
    def data(self):
        return b"".join(map(_decode, _STRING.findall(self.arguments)))[: self.result]

    @property
    def last_number(self):
        return int(self.arguments.rpartition(",")[2])

    def __str__(self):
        arguments = self.arguments.partition(",")[0] if self.name in _WRITES else self.arguments
        return f"{self.name}({re.sub(_HEX, lambda match: os.fsdecode(_decode(match[0])), arguments)})"


def parse(lines):
    """A list of ("begin", call) and ("end", call), in the order in which they happened."""
    events, running = [], {}
    for line in lines:
        thread, text = line.rstrip().split(maxsplit=1)
        if began := re.match(r"(\w+)\(", text):
            call = running[thread] = Call(int(thread), began[1], "")
            events.append(("begin", call))
            text = text[began.end() :]
        elif resumed := re.match(r"<\.\.\. \w+ resumed>", text):
            call, text = running[thread], text[resumed.end() :]
        else:
            continue
        arguments, returned, result = text.removesuffix(_UNFINISHED).partition(" = ")
        call.arguments += arguments.rstrip().removesuffix(")") if returned else arguments
        if number := re.match(r"0x[0-9a-f]+|\d+", result):
            call.result = int(number[0], 0)
            events.append(("end", call))
    return events


def record(args, folder, env=None):
    """Runs a command that must succeed, in `folder`, and returns its events."""
    log = folder / "strace.log"
    # The question mark excuses a call that this processor's kernel does not have.
    calls = ",".join(f"?{name}" for name in sorted(_TRACED))
    flags = ["-f", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", str(1 << 24), "-e", f"trace={calls}", "-o", log]
    done = subprocess.run(
        [strace(), *flags, *command(*args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment(env),
        cwd=folder,
        timeout=120,
    )
    assert done.returncode == 0 and "panicked" not in done.stderr, done.stderr
    return parse(log.read_text().splitlines())


def writes_under(call, folder):
    return call.name in _WRITES and any(Path(path).is_relative_to(folder) for _, path in call.descriptors)


@dataclass
class _OpenFile:
    node: Node
    appends: bool
    offset: int = 0

    def write(self, data, thread, offset=None):
        if offset is None:
            offset = len(self.node.content) if self.appends else self.offset
            self.offset = offset + len(data)
        self.node.write(offset, data)
        self.node.writers.add(thread)


class Replay:
    """Applies one process's events to `disk`, which stands for the real folder `root`. It ignores all other paths."""

    def __init__(self, disk, root, cwd):
        self._disk, self._root, self._cwd = disk, Path(root), cwd
        self._open = {}
        self._flushing = {}

    def apply(self, moment, call):
        if call.result is None:
            return
        if moment == "begin":
            self._begin(call)
        elif call.name in _OPENS | _LINKS | _RENAMES | _REMOVALS:
            self._end_by_name(call)
        elif call in self._flushing:
            node, through = self._flushing.pop(call)
            node.flush(through)
            node.flushers.add(call.thread)
        elif files := self._files(call):
            self._end_by_descriptor(call, *files)

    def _begin(self, call):
        # Other threads can use a new folder before strace has seen the call that made it return.
        if call.name in _MKDIRS and (paths := self._paths(call)):
            self._disk.mkdir(*paths)
        elif call.name in FLUSHES and (files := self._files(call)):
            self._flushing[call] = (files[0].node, files[0].node.latest)

    def _end_by_name(self, call):
        if not (paths := self._paths(call)):
            return
        if call.name in _OPENS:
            node = self._disk.create(*paths) if "O_CREAT" in call.arguments else self._disk.find(*paths)
            if "O_TRUNC" in call.arguments:
                node.truncate(0)
            self._open[call.result] = _OpenFile(node, "O_APPEND" in call.arguments)
        elif call.name in _LINKS:
            self._disk.link(*paths)
        elif call.name in _RENAMES:
            self._disk.rename(*paths)
        else:
            self._disk.remove(*paths)

    def _end_by_descriptor(self, call, file, target=None):
        if call.name in _WRITES:
            file.write(call.data, call.thread, call.last_number if call.name.startswith("p") else None)
        elif call.name == "copy_file_range":
            target.write(file.node.content[file.offset : file.offset + call.result], call.thread)
            file.offset += call.result
        elif call.name == "lseek":
            file.offset = call.result
        elif call.name == "ftruncate":
            file.node.truncate(call.last_number)
        elif call.name.startswith("dup") or "F_DUPFD" in call.arguments:
            self._open[call.result] = file

    def _paths(self, call):
        return [path.relative_to(self._root) for path in call.paths(self._cwd) if path.is_relative_to(self._root)]

    def _files(self, call):
        # Going by the path as well makes `close` needless, since a reused number then has a path elsewhere.
        return [self._open[number] for number, path in call.descriptors if Path(path).is_relative_to(self._root)]
