"""Logs that Spark reads, and that few writers make.

Each history starts from a table of `id` and `day`, partitioned by `day`, whose version 1 adds the ids 1 and 2 on "mon".
It ends with a commit that adds id 9 on "tue". `odd_table` gives the table, with the live `ids`.
"""

import codecs
import json
import re
import time
from urllib.parse import quote

import pyarrow as pa

from support.delta import Table, removal

HISTORIES = {}

# One file's name, and the ways in which a log can spell it below a table's URL.
NAME = "day=mon/é x+y.parquet"
_USUAL = quote(NAME, safe="/=")
SPELLINGS = {
    "usual": lambda root: _USUAL,
    "lower-case hex": lambda root: re.sub("%..", lambda escape: escape[0].lower(), _USUAL),
    "least escaped": lambda root: NAME.replace(" ", "%20"),
    "most escaped": lambda root: quote(NAME).replace("x", "%78"),
    "after a dot": lambda root: f"./{_USUAL}",
    "URL": lambda root: f"{root}/{_USUAL}",
    "URL with one slash": lambda root: f"{root.replace(':///', ':/')}/{_USUAL}",
    "absolute path": lambda root: f"{root.removeprefix('file://')}/{_USUAL}",
}


def odd_table(path, history, **options):
    table = day_table(path, **options)
    first = day_file(table, 1, 2)
    table.add(first)
    table.ids = [*HISTORIES[history](table, first), 9]
    table.add(day_file(table, 9, day="tue"))
    return table


def day_table(path, **options):
    return Table(path, {"id": pa.int64(), "day": pa.string()}, partition_by=["day"], **options)


def day_file(table, *ids, day="mon", **options):
    return table.write({"id": ids}, partition={"day": day}, **options)


def spelt(table, add, spelling, root=None):
    """The add of the file called NAME, with its path in another spelling."""
    return add | {"path": SPELLINGS[spelling](root or table.path.as_uri())}


def fresh_removal(add):
    """A remove whose tombstone has not expired."""
    return {"remove": removal(add)["remove"] | {"deletionTimestamp": int(time.time() * 1000)}}


def bare_removal(add):
    """A remove with only what the protocol requires."""
    return {"remove": {"path": add["path"], "dataChange": True}}


def without(members, *keys):
    return {key: value for key, value in members.items() if key not in keys}


def edit_commit(table, version, edit):
    """Calls `edit(kind, members)` on each action of a commit, and stores what it has changed."""
    actions = [json.loads(line) for line in table.commit_path(version).read_text().splitlines()]
    for action in actions:
        edit(*next(iter(action.items())))
    table.commit_path(version).write_text("".join(json.dumps(action) + "\n" for action in actions))


def with_schema(table, edit):
    """The table's metaData action, after `edit(fields)` on its schema."""
    metadata = table.metadata()["metaData"]
    schema = json.loads(metadata["schemaString"])
    edit(schema["fields"])
    return {"metaData": metadata | {"schemaString": json.dumps(schema)}}


def _history(build):
    HISTORIES[build.__name__.strip("_").replace("_", " ")] = build
    return build


@_history
def _ordinary(table, first):
    table.commit(fresh_removal(first), {"add": day_file(table, 3)})
    return [3]


@_history
def _removed_then_added(table, first):
    table.commit(fresh_removal(first), {"add": first})
    return [1, 2]


@_history
def _added_then_removed(table, first):
    brief = day_file(table, 3)
    table.commit({"add": brief}, fresh_removal(brief))
    return [1, 2]


@_history
def _added_removed_and_added(table, first):
    other = day_file(table, 3)
    table.commit({"add": other}, fresh_removal(other), {"add": other})
    return [1, 2, 3]


@_history
def _removed_added_and_removed(table, first):
    table.commit(fresh_removal(first), {"add": first}, fresh_removal(first))
    return []


@_history
def _added_twice(table, first):
    other = day_file(table, 3)
    table.add(other | {"partitionValues": {"day": "tue"}}, other)
    return [1, 2, 3]


@_history
def _removed_and_added_far_apart(table, first):
    """More lines lie between them than a reader takes in one batch."""
    absent = ({"remove": {"path": f"absent-{number}", "dataChange": False}} for number in range(2500))
    table.commit(fresh_removal(first), *absent, {"add": first})
    return [1, 2]


@_history
def _two_schemas_in_a_commit(table, first):
    table.commit(with_schema(table, lambda fields: fields[0].update(name="other")), table.metadata())
    return [1, 2]


@_history
def _two_protocols_in_a_commit(table, first):
    [protocol] = (json.loads(line) for line in table.commit_path(0).read_text().splitlines() if '"protocol"' in line)
    table.commit(table.protocol(["notYetInvented"]), protocol)
    return [1, 2]


@_history
def _first_commit_without_a_schema(table, first):
    def edit(kind, members):
        if kind == "metaData":
            del members["schemaString"]
            members["partitionColumns"] = []

    edit_commit(table, 0, edit)
    table.version = 0
    table.commit(table.metadata(), {"add": first})
    return [1, 2]


@_history
def _byte_order_marks(table, first):
    table.add(day_file(table, 3))
    for path in map(table.commit_path, range(table.version + 1)):
        # Reversed, so that the mark comes before an action that a scan cannot do without.
        path.write_bytes(codecs.BOM_UTF8 + b"".join(reversed(path.read_bytes().splitlines(keepends=True))))
    return [1, 2, 3]


@_history
def _blank_lines_and_carriage_returns(table, first):
    for path in map(table.commit_path, range(table.version + 1)):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    return [1, 2]


@_history
def _null_property(table, first):
    table.properties["owner"] = None
    table.commit(table.metadata())
    return [1, 2]


@_history
def _null_tag(table, first):
    table.add(day_file(table, 3) | {"tags": {"note": None}})
    return [1, 2, 3]


@_history
def _add_without_a_modification_time(table, first):
    table.add(without(day_file(table, 3), "modificationTime"))
    return [1, 2, 3]


@_history
def _fields_without_metadata(table, first):
    table.commit(with_schema(table, lambda fields: [field.pop("metadata") for field in fields]))
    return [1, 2]


@_history
def _bare_remove(table, first):
    table.commit(bare_removal(first), {"add": day_file(table, 3)})
    return [3]


@_history
def _unknown_action_and_member(table, first):
    table.commit({"notYetInvented": {"a": [1]}}, {"add": day_file(table, 3) | {"notYetInvented": {"a": 1}}})
    return [1, 2, 3]


@_history
def _removed_in_another_spelling(table, first):
    other = day_file(table, 3, name=NAME)
    table.add(spelt(table, other, "least escaped"))
    table.commit(fresh_removal(spelt(table, other, "usual")))
    return [1, 2]


@_history
def _added_again_in_another_spelling(table, first):
    other = day_file(table, 3, name=NAME)
    table.add(spelt(table, other, "lower-case hex"))
    table.add(spelt(table, other, "usual"))
    return [1, 2, 3]
