"""Where a spec's rows go, and the spec with which Druid loads a folder of them."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from druid.specs import COUNT, counters, daily_counts, ingest, task, transforms, tuples
from support.cli import run
from support.delta import Table
from support.folders import folder_rows, manifest, read_part

METRICS = [
    COUNT,
    {"type": "doubleMax", "name": "most", "expression": "till * 1.5"},
    {"type": "stringLast", "name": "latest", "fieldName": "note"},
    {"type": "filtered", "name": "few", "filter": {"type": "null", "column": "till"}, "aggregator": COUNT},
]


def load_spec(folder):
    return json.loads((folder / "_druid-spec.json").read_text())["spec"]


def saved(folder, spec):
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def test_the_columns_are_the_time_then_dimensions_then_metrics(sales, engine):
    dimensions = {"dimensions": [{"type": "float", "name": "till"}, "shop"]}
    spec = task(sales, dimensionsSpec=dimensions, metricsSpec=METRICS, transformSpec={"filter": {"type": "false"}})
    table = ingest(spec, *engine).table
    types = [pa.timestamp("us", "UTC"), pa.float32(), pa.string_view(), pa.int64(), pa.float64(), pa.string_view()]
    assert table.column_names == ["__time", "till", "shop", "rows", "most", "latest", "few"]
    assert (table.schema.types, table.num_rows) == ([*types, pa.int64()], 0)


def test_values_that_druid_loses_are_kept(tmp_path):
    moment = datetime(1969, 12, 31, 23, 59, 59, 196_500)
    columns = {
        "at": (pa.timestamp("us", "UTC"), moment.replace(tzinfo=UTC)),
        "naive": (pa.timestamp("us"), moment),
        "exact": (pa.decimal128(38, 2), Decimal("123456789012345678901234567890.50")),
        "price": (pa.decimal128(5, 2), Decimal("1.75")),
        "raw": (pa.binary(), b"a\xe9"),
        "days": (pa.list_(pa.struct({"on": pa.date32()})), [{"on": date(1970, 1, 2)}]),
    }
    table = Table(tmp_path / "table", {name: kind for name, (kind, _) in columns.items()})
    table.append([{name: value for name, (_, value) in columns.items()}])
    dimensions = {"dimensions": ["exact", {"type": "auto", "name": "twice"}], "useSchemaDiscovery": True}
    schema = {"transformSpec": transforms(twice="price * 2"), "granularitySpec": None, "metricsSpec": []}
    assert run("run", saved(tmp_path, task(table, dimensionsSpec=dimensions, **schema))).rows() == [
        {
            "__time": "1969-12-31T23:59:59.196Z",
            "exact": "123456789012345678901234567890.50",
            "twice": 3.5,
            "naive": -804,
            "price": 1.75,
            "raw": "aé",
            "days": [{"on": 86_400}],
        }
    ]


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.ndjson.gz", "out.arrow"])
def test_one_file(sales, tmp_path, name):
    ingest(task(sales), "--output", tmp_path / name)
    rows = read_part(tmp_path / name)
    assert tuples(rows.cast(rows.schema.set(0, pa.field("__time", pa.timestamp("us", "UTC"))))) == daily_counts()


def test_count_and_limit_are_of_the_rolled_up_rows(sales, engine, tmp_path):
    assert run("run", saved(tmp_path, task(sales)), "--count", *engine).text.strip() == "6"
    rows = ingest(task(sales), "--limit", 4, "--split-files", 1, *engine).rows
    assert len(set(rows)) == len(rows) == 4
    assert set(rows) < set(daily_counts())


def test_submit_takes_a_spec(sales, cluster, tmp_path):
    job = run("submit", saved(tmp_path, task(sales)), "--output", f"{tmp_path}/out/", "--detach", *cluster.flags)
    status = run("jobs", "wait", job.text.strip(), "--json", *cluster.flags).json()
    assert (status["data_source"], status["counters"], status["rows"]) == ("sales", counters(processed=30), 6)
    assert tuples(folder_rows(tmp_path / "out")) == daily_counts()


@pytest.mark.parametrize(("ours", "druids"), [("parquet", "parquet"), ("ndjson", "json"), ("csv", "csv")])
def test_the_load_spec_names_exactly_the_parts(sales, engine, tmp_path, ours, druids):
    ingest(task(sales), "--output", f"{tmp_path}/", "--format", ours, "--split-files", 1, *engine)
    io = load_spec(tmp_path)["ioConfig"]
    assert io["inputSource"] == {
        "type": "local",
        "files": [str(tmp_path / part["path"]) for part in manifest(tmp_path)["parts"]],
    }
    assert (io["inputFormat"]["type"], io["appendToExisting"]) == (druids, False)


def test_loading_the_output_changes_no_row(sales, tmp_path):
    schema = {
        "transformSpec": transforms(odd="till % 2") | {"filter": {"type": "like", "dimension": "note", "pattern": "_"}},
        "dimensionsSpec": {"dimensions": ["shop", {"type": "long", "name": "odd"}]},
        "granularitySpec": {"queryGranularity": {"type": "period", "period": "P1D", "timeZone": "Asia/Tokyo"}},
    }
    ingest(task(sales, metricsSpec=METRICS, **schema), "--output", f"{tmp_path}/out/")
    loading, rows = load_spec(tmp_path / "out")["dataSchema"], folder_rows(tmp_path / "out")
    assert "transformSpec" not in loading
    assert [metric["type"] for metric in loading["metricsSpec"]] == ["longSum", "doubleMax", "stringLast", "longSum"]

    # The same engine stands in for Druid, with the parts as a Delta table.
    copy = Table(tmp_path / "copy", rows.schema)
    copy.append(rows)
    loaded = ingest(task(copy, **loading))
    assert (loaded.rows, loaded.report["warnings"]) == (tuples(rows), [])


def test_an_appended_run_is_loaded_as_an_increment(sales, engine, tmp_path):
    ingest(task(sales, source={"snapshotVersion": 1}), "--output", f"{tmp_path}/", *engine)
    earlier = set(tmp_path.glob("part-*"))
    ingest(task(sales), "--where", "at >= '2025-05-02'", "--output", f"{tmp_path}/", "--mode", "append", *engine)
    io = load_spec(tmp_path)["ioConfig"]
    assert sorted(io["inputSource"]["files"]) == sorted(map(str, set(tmp_path.glob("part-*")) - earlier))
    assert io["appendToExisting"]
    assert tuples(folder_rows(tmp_path)) == daily_counts()


def test_a_spec_that_appends_is_loaded_by_appending(sales, tmp_path):
    ingest(task(sales, io={"appendToExisting": True}), "--output", f"{tmp_path}/")
    assert load_spec(tmp_path)["ioConfig"]["appendToExisting"]


def test_partition_folders_are_loadable_only_with_their_columns(sales, tmp_path):
    flags = ["--output", f"{tmp_path}/", "--partition-by", "shop", "--mode", "overwrite"]
    ingest(task(sales), *flags, "--keep-partition-columns")
    assert len(load_spec(tmp_path)["ioConfig"]["inputSource"]["files"]) == 2
    assert "--keep-partition-columns" in ingest(task(sales), *flags).stderr
    assert not (tmp_path / "_druid-spec.json").exists()


def test_a_plain_scan_removes_the_load_spec_of_what_it_overwrites(sales, tmp_path):
    ingest(task(sales), "--output", f"{tmp_path}/")
    run("scan", sales, "--output", f"{tmp_path}/", "--mode", "overwrite")
    assert not (tmp_path / "_druid-spec.json").exists()


def test_another_spec_does_not_pass_for_the_same_job(sales, cluster, tmp_path):
    flags = ["--output", f"{tmp_path}/", "--job-id", tmp_path.name, *cluster.flags]
    ingest(task(sales), *flags)
    assert ingest(task(sales), *flags).report["counters"] == counters(processed=30)
    ingest(task(sales, metricsSpec=METRICS), *flags, code=2)
