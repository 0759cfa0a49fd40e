"""Each mistake gets its exit status and a message that names the cause, and never a panic."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from support.cli import ids, run
from support.delta import Table, numbered_table
from support.schema import TIMESTAMP, widened
from support.servers import dead_url

FAILED, WRONG_REQUEST, TRY_LATER = 1, 2, 75


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    schema = {
        "id": pa.int64(),
        "amount": pa.decimal128(10, 2),
        "status": pa.string(),
        "paid": pa.bool_(),
        "due": pa.date32(),
        "placed": TIMESTAMP,
        "customer": pa.struct({"city": pa.string()}),
    }
    table = Table(tmp_path_factory.mktemp("orders") / "t", schema)
    table.append([{"id": 1}, {"id": 2}])
    return table


@pytest.fixture
def table(tmp_path):
    return numbered_table(tmp_path / "t", files=2, rows_per_file=100, features=["deletionVectors"])


def refusal(code, *args, **options):
    """The message of a command that must end with `code`, before any row."""
    result = run(*args, code=code, **options)
    assert result.stdout == b""
    assert 0 < len(result.stderr) < 2000
    return result.stderr


@pytest.mark.parametrize("command", ["scan", "plan", "explain", "describe", "files", "history"])
def test_no_such_table(tmp_path, engine, command):
    assert "nowhere" in refusal(WRONG_REQUEST, command, tmp_path / "nowhere", *engine)
    assert not (tmp_path / "nowhere").exists()


def test_a_folder_of_parquet_files_is_not_a_table(tmp_path, engine):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "data.parquet")
    message = refusal(WRONG_REQUEST, "scan", tmp_path, *engine)
    assert "Parquet" in message
    assert "_delta_log" in message


def test_a_data_file_is_not_a_table(table):
    assert table.adds[0]["path"] in refusal(WRONG_REQUEST, "scan", table.file_path(table.adds[0]))


def test_an_unknown_url_scheme():
    assert "nonsense" in refusal(WRONG_REQUEST, "scan", "nonsense:///table")


@pytest.mark.parametrize(
    ("flag", "text", "typed", "nearest"),
    [
        ("--columns", "id,amuont", "amuont", "amount"),
        ("--columns", "customer.citty", "citty", "city"),
        ("--where", "statsu = 'new'", "statsu", "status"),
        ("--where", "customer.cty IS NULL", "cty", "city"),
        ("--filter", '{"type": "=", "column": "placd", "value": "1"}', "placd", "placed"),
    ],
)
def test_an_unknown_column_gets_the_nearest_name(orders, engine, flag, text, typed, nearest):
    message = refusal(WRONG_REQUEST, "scan", orders, flag, text, *engine)
    assert typed in message
    assert nearest in message


@pytest.mark.parametrize(
    ("column", "literal"),
    [
        ("id", "'twelve'"),
        ("id", "DATE '2024-01-01'"),
        ("amount", "'1,50'"),
        ("amount", "true"),
        ("status", "17"),
        ("paid", "'perhaps'"),
        ("due", "'2023-02-29'"),
        ("placed", "'teatime'"),
        ("customer", "'Oslo'"),
    ],
)
def test_a_literal_of_the_wrong_type(orders, column, literal):
    assert column in refusal(WRONG_REQUEST, "scan", orders, "--where", f"{column} = {literal}")


@pytest.mark.parametrize(
    "condition",
    [
        "",
        "id >",
        "(id = 1",
        "status = 'open",
        "id = 1 id = 2",
        "id = 1; DROP TABLE t",
        "id",
        "id IN (SELECT 1)",
        "frobnicate(id) = 1",
        "id = status",
        "due = date(placed, 1)",
        "id = 1 / 0",
        "status LIKE 'a\\'",
        "due = DATE '2024-13-01'",
        "placed > now() - INTERVAL '99999999999999999' DAY",
    ],
)
def test_sql_that_is_not_a_condition_we_know(orders, condition):
    assert refusal(WRONG_REQUEST, "scan", orders, "--where", condition)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"type": "="', "JSON"),
        ('{"type": "like", "column": "id", "value": "1"}', "like"),
        ('{"type": "=", "value": "1"}', "column"),
        ('{"type": "=", "column": "id"}', "value"),
        ('{"type": "=", "column": "id", "value": "twelve"}', "twelve"),
        ('{"type": "and"}', "filters"),
        ('{"type": "not"}', "filter"),
        ("@absent.json", "absent.json"),
    ],
)
def test_a_malformed_druid_filter(orders, text, named):
    assert named in refusal(WRONG_REQUEST, "scan", orders, "--filter", text)


def nested_sql(depth):
    return "NOT (" * depth + "id = 1" + ")" * depth


def nested_druid(depth):
    return '{"type": "not", "filter": ' * depth + '{"type": "=", "column": "id", "value": "1"}' + "}" * depth


@pytest.mark.parametrize(("flag", "nested"), [("--where", nested_sql), ("--filter", nested_druid)])
def test_a_filter_nested_too_deeply(orders, tmp_path, engine, flag, nested):
    assert ids(orders, flag, nested(80), *engine) == [1]
    for depth in (201, 100_000):
        (tmp_path / "filter").write_text(nested(depth))
        assert "200" in refusal(WRONG_REQUEST, "scan", orders, flag, f"@{tmp_path}/filter", *engine)


@pytest.mark.parametrize("tail", [" + 1", " IS NULL", "::int"])
def test_an_endless_chain_of_operators_does_not_overflow_the_stack(orders, tmp_path, engine, tail):
    (tmp_path / "filter").write_text("status = id" + tail * 100_000)
    assert refusal(WRONG_REQUEST, "scan", orders, "--where", f"@{tmp_path}/filter", *engine)


@pytest.mark.parametrize(
    ("flag", "template"), [("--where", "status = '%s'"), ("--filter", '{"type":"=","column":"status","value":"%s"}')]
)
def test_a_filter_too_large(orders, tmp_path, engine, flag, template):
    (tmp_path / "filter").write_text(template % ("x" * (4 * 2**20 - 100)))
    assert ids(orders, flag, f"@{tmp_path}/filter", *engine) == []
    (tmp_path / "filter").write_text(template % ("x" * 4 * 2**20))
    assert "4 MiB" in refusal(WRONG_REQUEST, "scan", orders, flag, f"@{tmp_path}/filter", *engine)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--version 1 --timestamp 2024-01-02", "--timestamp"),
        ("--version -1", "-1"),
        ("--timestamp teatime", "teatime"),
        ("--shard 0/2", "--version"),
        ("--version 1 --shard 2/2", "2/2"),
        ("--version 1 --shard 0/0", "0/0"),
        ("--split-size 0", "--split-size"),
        ("--split-size roomy", "roomy"),
        ("--split-files 0", "--split-files"),
        ("--threads 0", "--threads"),
        ("--format xml", "xml"),
        ("--columns id,id", "id"),
    ],
)
def test_wrong_flags(orders, flags, named):
    assert named in refusal(WRONG_REQUEST, "scan", orders, *flags.split())


def test_a_version_outside_the_log_gets_the_range_that_exists(tmp_path, engine):
    table = Table(tmp_path / "t", {"id": pa.int64()})
    for version in range(1, 18):
        table.append([{"id": version}])
        if version == 13:
            DeltaTable(table.path).create_checkpoint()
    for version in range(13):
        table.commit_path(version).unlink()

    assert ids(table, "--version", 13, *engine) == list(range(1, 14))
    for flags in (["--version", 5], ["--version", 99]):
        message = refusal(WRONG_REQUEST, "scan", table, *flags, *engine).replace(str(table), "")
        assert "13" in message
        assert "17" in message
    assert "2024-01-01" in refusal(WRONG_REQUEST, "scan", table, "--timestamp", "2020-01-01", *engine)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "noise": lambda path: path.write_bytes(b"?" * path.stat().st_size),
    "one bit": lambda path: path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_data_file_is_named(table, engine, damage):
    path = table.file_path(table.adds[1])
    DAMAGE[damage](path)
    assert path.name in run("scan", table, *engine, code=FAILED).stderr


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_deletion_vector_is_named(table, damage):
    table.delete(table.adds[1], [3, 5])
    [path] = table.path.glob("dv/*.bin")
    DAMAGE[damage](path)
    assert path.name in run("scan", table, code=FAILED).stderr


def test_a_file_with_the_wrong_type_of_column_is_named(table):
    [add] = table.append(pa.table({"id": ["seven"]}), statistics=None)
    assert add["path"] in run("scan", table, code=FAILED).stderr


def test_a_commit_cut_short(table, engine):
    commit = table.commit_path(1)
    commit.write_bytes(commit.read_bytes()[:-30])
    assert refusal(FAILED, "scan", table, *engine)


def test_a_gap_in_the_log(table, engine):
    table.remove(table.adds[0])
    table.commit_path(1).unlink()
    assert refusal(FAILED, "scan", table, *engine)


def test_an_unknown_reader_feature_is_named(tmp_path, engine):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=1, features=["teleportation"])
    assert "teleportation" in refusal(FAILED, "scan", table, *engine)


def test_a_type_change_that_is_no_widening(tmp_path):
    table = Table(tmp_path / "t", [widened("size", pa.int64(), pa.int32())], features=["typeWidening"])
    table.append(pa.table({"size": [2**40]}), statistics=None)
    assert refusal(FAILED, "scan", table)


def test_an_unreachable_coordinator_is_named(table):
    with dead_url() as url:
        assert url.removeprefix("http://") in refusal(TRY_LATER, "scan", table, "--coordinator", url)


@pytest.mark.parametrize("text", ["not json", "{}", '{"state": "x", "files": ["y"]}', "[1]"])
def test_input_that_is_not_a_split(text):
    assert refusal(WRONG_REQUEST, "read-split", stdin=text.encode())


def test_splits_with_different_columns_cannot_share_an_output(table):
    splits = [run("plan", table, "--columns", column).stdout for column in ("id", "text")]
    assert all(json.loads(line)["files"] for split in splits for line in split.splitlines())
    assert run("read-split", "--format", "csv", stdin=b"".join(splits), code=WRONG_REQUEST).stderr


def test_an_output_that_cannot_be_created_is_named(table):
    beneath_a_file = table.file_path(table.adds[0]) / "rows.csv"
    result = run("scan", table, "--output", beneath_a_file, code=None)
    assert result.code in (FAILED, WRONG_REQUEST)
    assert "rows.csv" in result.stderr
