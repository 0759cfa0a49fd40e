"""`--delimiter`, `--no-header` and `--null-text`, as other programs read the result."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.csv
import pytest

from druid.specs import task
from support.cli import run
from support.delta import Table
from support.folders import manifest

TEXTS = ["plain", "a,b", "a;b", "a\tb", "a|b", "a§b", "a.b", 'say "no"', "two\nlines", "", "NULL", "\\N", "-1", None]
ROWS = pa.table(
    {
        "id": pa.array(range(len(TEXTS)), pa.int64()),
        "the;text": TEXTS,
        "x": [None if at % 5 == 0 else at / 2 - 1.5 for at in range(len(TEXTS))],
    }
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = Table(tmp_path_factory.mktemp("csv") / "t", ROWS.schema)
    table.add(table.write(ROWS[:5]), table.write(ROWS[5:]))
    return table


def parsed(content, delimiter=",", null_text="", header=True):
    """As pyarrow reads it, which takes a quoted field for a value whatever it holds."""
    return pyarrow.csv.read_csv(
        io.BytesIO(content),
        pyarrow.csv.ReadOptions(column_names=None if header else ROWS.column_names),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=ROWS.schema,
            null_values=[null_text],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).sort_by("id")


@pytest.mark.parametrize(
    ("delimiter", "null_text"), [(";", ""), ("\t", "\\N"), ("|", "NULL"), (".", ""), ("1", ""), (",", "-1"), (" ", "0")]
)
def test_every_value_reads_back(table, engine, delimiter, null_text):
    flags = ["--format", "csv", "--delimiter", delimiter, "--null-text", null_text, "--split-files", 1]
    assert parsed(run("scan", table, *flags, *engine).stdout, delimiter, null_text) == ROWS


def test_a_delimiter_of_several_bytes(table):
    text = run("scan", table, "--format", "csv", "--delimiter", "§").text
    header, *lines = csv.reader(io.StringIO(text, newline=""), delimiter="§")
    assert header == ROWS.column_names
    assert {int(line[0]): line[1] for line in lines} == {at: text or "" for at, text in enumerate(TEXTS)}


def test_no_header(table, engine):
    assert parsed(run("scan", table, "-f", "csv", "--no-header", *engine).stdout, header=False) == ROWS
    assert run("scan", table, "-f", "csv", "--no-header", "--where", "id < 0", *engine).stdout == b""
    assert run("scan", table, "-f", "csv-excel", "--no-header", "--where", "id = 0").text == "\ufeff0,plain,\r\n"


@pytest.mark.parametrize(
    ("name", "flags", "delimiter"),
    [
        ("out.tsv", [], "\t"),
        ("OUT.TSV.GZ", [], "\t"),
        ("out.tsv", ["--delimiter", ";"], ";"),
        ("out.tsv", ["--format", "csv"], ","),
        ("out.csv", ["--delimiter", "tab"], "\t"),
        ("out.csv", ["--delimiter", "\\t"], "\t"),
    ],
)
def test_a_file(table, tmp_path, name, flags, delimiter):
    run("scan", table, "--output", tmp_path / name, *flags)
    content = (tmp_path / name).read_bytes()
    assert parsed(gzip.decompress(content) if name.endswith("GZ") else content, delimiter) == ROWS


def test_straight_from_the_workers(table, cluster):
    flags = ["--format", "csv", "--delimiter", ";", "--null-text", "NULL", "--direct", *cluster.flags]
    assert parsed(run("scan", table, *flags).stdout, ";", "NULL") == ROWS


def test_each_batch_that_a_command_is_given(table, tmp_path):
    flags = ["--state", tmp_path / "state", "--exec", f"cat > {tmp_path}/batch", "--format", "csv", "--delimiter", "|"]
    run("scan", table, *flags)
    assert parsed((tmp_path / "batch").read_bytes(), "|") == ROWS


def test_a_folder_takes_only_parts_like_those_that_it_has(table, tmp_path, engine):
    command = ["scan", table, "--output", f"{tmp_path}/out/", "--format", "csv", "--mode", "append", *engine]
    style = ["--delimiter", "tab", "--no-header", "--null-text", "\\N"]
    run(*command, *style, "--where", "id < 7")
    for other in ([], style[:3]):
        assert 'delimiter "\\t", no header' in run(*command, *other, code=2).stderr
    run(*command, *style, "--where", "id >= 7")

    listed = manifest(tmp_path / "out")
    assert listed["csv"] == {"delimiter": "\t", "has_header": False, "null_text": "\\N"}
    assert all(part["path"].endswith(".tsv") for part in listed["parts"])
    content = b"".join((tmp_path / "out" / part["path"]).read_bytes() for part in listed["parts"])
    assert parsed(content, "\t", "\\N", header=False) == ROWS


def test_druid_is_not_told_to_load_what_it_would_misread(table, tmp_path):
    schema = {"timestampSpec": {"column": "id", "format": "posix"}, "dimensionsSpec": {"dimensions": ["x"]}}
    spec = json.dumps(task(table, **schema)).encode()
    for name, flags in {"plain": [], "other": ["--delimiter", ";"]}.items():
        result = run("run", "-", "--output", f"{tmp_path}/{name}/", "--format", "csv", *flags, stdin=spec)
        assert (tmp_path / name / "_druid-spec.json").exists() == (not flags)
        assert ("CSV with commas" in result.stderr) == bool(flags)


@pytest.mark.parametrize("output", ["out.csv", "out/"])
@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["-f", "csv", "--delimiter", "||"], "--delimiter is one character"),
        (["-f", "csv", "--delimiter", '"'], "--delimiter is one character"),
        (["-f", "csv", "--null-text", "a,b"], "--null-text is written without quotes"),
        (["-f", "csv-excel", "--null-text", "=NA()"], "formula"),
        (["-f", "ndjson", "--no-header"], "--format csv"),
        (["-f", "delta", "--delimiter", ";"], "--format csv"),
    ],
)
def test_refusals(table, tmp_path, output, flags, remedy):
    assert remedy in run("scan", table, "--output", f"{tmp_path}/{output}", *flags, code=2).stderr
    assert not list(tmp_path.iterdir())
