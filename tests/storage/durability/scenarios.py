"""Commands that write under a root folder, each with what its readers may find there after a power cut."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from sinks.delta.readers import delta_rs
from support.cli import run
from support.delta import Table
from support.folders import read_part, read_parts

IDS = list(range(6))
OLD_IDS = [0, 1]


@dataclass
class Scenario:
    """`read` gives what a reader finds, and raises if that is damaged. It must give `new` or one of `earlier`."""

    command: list
    read: Callable
    earlier: list
    new: object
    # Whether the command refuses to replace its own finished output.
    refuses_repeat: bool = False
    has_report: bool = True


def source_table(path):
    """Versions 1 to 3 each add a file of two ids, one for each value of `p`."""
    table = Table(path, {"id": pa.int64(), "p": pa.string()})
    for first in IDS[::2]:
        table.append({"id": [first, first + 1], "p": ["a", "b"]})
    return table


def _folder_ids(folder):
    if not (folder / "_SUCCESS").exists():
        return None
    return sorted(number for part in read_parts(folder).values() for number in part["id"].to_pylist())


def _live_paths(table):
    """The live files as the log spells them, once every file of the log and of the data has been found whole."""
    log = table / "_delta_log"
    commits = sorted(log.glob("[0-9]*.json"))
    assert [int(path.stem) for path in commits] == list(range(len(commits))), "the log has a gap"
    sizes = {}
    for commit in commits:
        text = commit.read_text()
        assert text.endswith("\n"), f"{commit.name} is cut short"
        for action in map(json.loads, text.splitlines()):
            if "remove" in action:
                del sizes[action["remove"]["path"]]
            if "add" in action:
                sizes[action["add"]["path"]] = action["add"]["size"]
    for path, size in sizes.items():
        assert (table / unquote(path)).stat().st_size == size, f"{path} is cut short"

    checkpoints = {int(path.name[:20]): pq.read_table(path) for path in log.glob("[0-9]*.checkpoint.parquet")}
    assert all(version < len(commits) for version in checkpoints), "a checkpoint is ahead of the commits"
    if (log / "_last_checkpoint").exists():
        assert json.loads((log / "_last_checkpoint").read_text())["version"] in checkpoints, "a checkpoint is missing"
    return sorted(sizes)


def _table_ids(table):
    return sorted(delta_rs(table)["id"].to_pylist()) if _live_paths(table) else None


def new_folder(source, root):
    out = root / "not/yet/out"
    command = ["scan", source, "--partition-by", "p", "--split-files", 2, "--output", f"{out}/"]
    return Scenario(command, lambda: _folder_ids(out), [None], IDS, refuses_repeat=True)


def overwritten_folder(source, root):
    out = root / "out"
    command = ["scan", source, "--partition-by", "p", "--output", f"{out}/", "--mode", "overwrite"]
    run(*command, "--version", 1)
    # Between the two results, the folder has no _SUCCESS.
    return Scenario(command, lambda: _folder_ids(out), [OLD_IDS, None], IDS)


def _single_file(source, out):
    command = ["scan", source, "--output", out, "--mode", "overwrite"]

    def read():
        return sorted(read_part(out)["id"].to_pylist()) if out.exists() else None

    return Scenario(command, read, [read()], IDS)


def new_file(source, root):
    return _single_file(source, root / "out.csv")


def overwritten_file(source, root):
    run("scan", source, "--version", 1, "--output", root / "out.parquet")
    return _single_file(source, root / "out.parquet")


def new_table(source, root):
    out = root / "not/yet/table"
    command = ["scan", source, "--format", "delta", "--partition-by", "p", "--output", out, "--job-id", "create"]
    return Scenario(command, lambda: _table_ids(out), [None], IDS)


def append_with_checkpoint(source, root):
    out = root / "table"
    append = ["scan", source, "--format", "delta", "--output", out, "--mode", "append"]
    run(*append, "--where", "id = 0", "--property", "delta.checkpointInterval=1")
    run(*append, "--where", "id = 1")
    assert (out / "_delta_log/_last_checkpoint").exists()
    return Scenario([*append, "--where", "id > 1", "--job-id", "append"], lambda: _table_ids(out), [OLD_IDS], IDS)


def _position(state):
    """The last version of the source that the state counts as delivered."""
    entries = sorted((state / "_deltasplit/_state").glob("_" + "[0-9]" * 20))
    change = json.loads(entries[-1].read_text())["change"] if entries else None
    return ((change or {}).get("done") or {}).get("version", 0)


def _batches(source, root, output, read_ids):
    state = root / "states/copy"
    command = ["scan", source, "--state", state, "--since-version", 0, "--version", 2, "--max-files-per-trigger", 1]
    # The output may be one batch ahead of the position, and never behind it.
    earlier = [(0, []), (0, IDS[:2]), (1, IDS[:2]), (1, IDS[:4])]
    return Scenario([*command, *output], lambda: (_position(state), read_ids()), earlier, (2, IDS[:4]))


def batches_to_folder(source, root):
    out = root / "out"

    def read_ids():
        return sorted(number for batch in out.glob("batch-*") for number in _folder_ids(batch) or [])

    return _batches(source, root, ["--output", f"{out}/"], read_ids)


def batches_to_table(source, root):
    out = root / "table"
    return _batches(source, root, ["--format", "delta", "--output", out], lambda: _table_ids(out) or [])


def _catalog(source, path):
    def read():
        return sorted(json.loads(path.read_text())["tables"]) if path.exists() else []

    command = ["catalog", "add", "new", source, "--catalog", path]
    return Scenario(command, read, [read()], sorted([*read(), "new"]), has_report=False)


def new_catalog(source, root):
    return _catalog(source, root / "not/yet/catalog.json")


def larger_catalog(source, root):
    run("catalog", "add", "old", source, "--catalog", root / "catalog.json")
    return _catalog(source, root / "catalog.json")


def repair(_source, root):
    table = Table(root / "table", {"id": pa.int64(), "p": pa.string()}, partition_by=["p"])
    add = table.write({"id": IDS}, partition={"p": "R&D"}, name="p=R&D/part-x-deltasplit.parquet")
    table.add(add)

    def read():
        # Time travel needs the old file.
        assert table.file_path(add).stat().st_size == add["size"]
        return add["path"] in _live_paths(table.path), _table_ids(table.path)

    return Scenario(["repair", table], read, [(True, IDS)], (False, IDS), has_report=False)


ALL = [
    new_folder,
    overwritten_folder,
    new_file,
    overwritten_file,
    new_table,
    append_with_checkpoint,
    batches_to_folder,
    batches_to_table,
    new_catalog,
    larger_catalog,
    repair,
]
