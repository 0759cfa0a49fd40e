"""Turns keyword arguments into a command: the JSON object that Flight takes, and that the binary gets as flags."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, TypedDict

from ._errors import RequestError

Command = dict[str, Any]
Location = str | os.PathLike[str]


class ReadOptions(TypedDict, total=False):
    """The keyword arguments that choose what is read. Each means what the flag of that name does."""

    columns: Sequence[str] | None
    select: str | None
    order_by: str | None
    where: str | None
    filter: Mapping[str, Any] | str | None
    version: int | None
    timestamp: date | str | None
    shard: tuple[int, int] | None
    limit: int | None
    sample: float | None
    seed: int | None
    split_size: int | None
    split_files: int | None


def read_command(table: Location, options: ReadOptions) -> Command:
    if unknown := sorted(options.keys() - ReadOptions.__optional_keys__):
        raise TypeError(f"unknown option {unknown[0]!r}; there are: {', '.join(ReadOptions.__annotations__)}")
    command: Command = {name: value for name, value in options.items() if value is not None}
    command["table"] = table if isinstance(table, str) and _is_name(table) else absolute(table)
    if "columns" in command:
        command["columns"] = column_names("columns", command["columns"])
    if isinstance(command.get("filter"), Mapping):
        command["filter"] = json.dumps(dict(command["filter"]))
    if isinstance(command.get("timestamp"), date):
        command["timestamp"] = command["timestamp"].isoformat()
    if "shard" in command:
        index, count = command["shard"]
        command["shard"] = f"{index}/{count}"
    return command


def _is_name(table: str) -> bool:
    return "/" not in table and table not in (".", "..", "~")


def absolute(location: Location) -> str:
    """A URL as it is, or a path that means the same from any working directory."""
    text = os.fspath(location)
    if not text:
        raise RequestError("a location is empty; give a path or a URL")
    if "://" in text or text.startswith("file:/"):
        return text
    path = Path(os.path.expanduser(text)).absolute()
    # After a link, `..` is not what dropping a segment would give.
    return str(path.resolve() if ".." in path.parts else path)


def column_names(option: str, names: Sequence[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{option} is a list of names, not one string")
    if not (listed := list(names)):
        raise RequestError(f"{option} is empty; name a column, or leave the option out")
    return [quoted(name) if _would_be_cut(name) else name for name in listed]


def _would_be_cut(name: str) -> bool:
    """The binary trims names, and splits them at the commas outside backticks."""
    return name != name.strip() or "," in re.sub("`[^`]*`", "", name)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
