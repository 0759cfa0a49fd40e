"""Reads output folders and source tables without the binary's help."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from deltalake import DeltaTable


def table_rows(table, version=None):
    """The rows of a table without partitions or deletion vectors, from the files that delta-rs finds live."""
    return pa.concat_tables(pq.read_table(file) for file in DeltaTable(str(table), version=version).file_uris())


def assert_same_rows(actual, expected):
    """Compares two Arrow tables that have an `id`, in any order."""
    assert actual.column_names == expected.column_names
    assert actual.num_rows == expected.num_rows
    actual, expected = actual.cast(expected.schema).sort_by("id"), expected.sort_by("id")
    # Named, because pytest would take long to print two large tables.
    differing = [name for name in expected.column_names if not actual[name].equals(expected[name])]
    assert not differing


def manifest(folder):
    return json.loads((folder / "_SUCCESS").read_text())


def visible_files(folder):
    """What a reader that skips `_` names would take for data, as sorted relative paths."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if not any(part.startswith("_") for part in path.parts))


def staged_files(folder):
    return list((folder / "_deltasplit/_staged").glob("*"))


def journalled_splits(folder):
    """The splits of an unfinished run that would survive a crash now."""
    splits = set()
    for path in (folder / "_deltasplit/_journal").glob("_" + "[0-9]" * 20):
        # The owner writes and removes entries while we look.
        with suppress(FileNotFoundError, json.JSONDecodeError):
            change = json.loads(path.read_text())["change"]
            splits |= {split for split, _ in change.get("winners", [])}
            splits |= set(map(int, (change.get("state") or {}).get("winners", [])))
    return splits


def read_part(path):
    """One file, by its extension. In CSV, `text` stays text although it looks like a number."""
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read()
    with pa.input_stream(path) as stream:
        if path.suffix == ".arrow":
            return pa.ipc.open_stream(stream).read_all()
        if ".ndjson" in path.suffixes:
            return pyarrow.json.read_json(stream)
        return pyarrow.csv.read_csv(stream, convert_options=pyarrow.csv.ConvertOptions(column_types={"text": "string"}))


def read_parts(folder, foreign=()):
    """Each part's rows by its path, after checking that `_SUCCESS` and the folder agree exactly."""
    listed = manifest(folder)
    assert visible_files(folder) == sorted([*(part["path"] for part in listed["parts"]), *foreign])
    parts = {}
    for part in listed["parts"]:
        path = folder / part["path"]
        parts[part["path"]] = rows = read_part(path)
        assert path.name.startswith("part-")
        assert (rows.num_rows, path.stat().st_size) == (part["rows"], part["size_bytes"])
    assert listed["rows"] == sum(rows.num_rows for rows in parts.values())
    return parts


def folder_rows(folder, foreign=()):
    return pa.concat_tables(read_parts(folder, foreign).values())
