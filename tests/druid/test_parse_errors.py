"""The counters, and the limits on rows that do not parse."""

import json

import pyarrow as pa
import pytest

from druid.specs import MAY, counters, daily_counts, ingest, task, transforms
from support.delta import Table
from support.folders import manifest

FILES = 4


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """Each file has a row for each counter."""
    table = Table(tmp_path_factory.mktemp("flawed") / "table", dict.fromkeys(["at", "shop", "till"], pa.string()))
    for _ in range(FILES):
        times = ["2025-05-01", "2025-05-01", "2025-05-01", "soon"]
        table.append({"at": times, "shop": ["north", "north", "test", "north"], "till": ["1", "one", "1", "1"]})
    return table


def spec(table, rollup=True, **tuning):
    return task(
        table,
        dimensionsSpec={"dimensions": [{"type": "long", "name": "till"}]},
        transformSpec={"filter": {"type": "selector", "dimension": "shop", "value": "north"}},
        granularitySpec={"rollup": rollup},
        tuning={"splitHintSpec": {"type": "maxSize", "maxNumFiles": 1}} | tuning,
    )


def test_each_row_is_in_one_counter(flawed, engine):
    outcome = ingest(spec(flawed), *engine)
    assert outcome.rows == [(MAY, 1, FILES), (MAY, None, FILES)]
    assert outcome.report["counters"] == dict.fromkeys(counters(), FILES)
    assert (outcome.report["data_source"], outcome.report["parse_errors"]) == ("sales", [])


def test_the_status_and_the_manifest_name_the_counters_alike(flawed, tmp_path):
    report = ingest(spec(flawed), "--output", f"{tmp_path}/").report
    [recorded] = manifest(tmp_path)["runs"]
    expected = dict.fromkeys(["processed", "processed_with_error", "thrown_away", "unparseable"], FILES)
    assert report["counters"] == recorded["counters"] == expected


@pytest.mark.parametrize("rollup", [True, False])
def test_the_limit_is_for_the_whole_job(flawed, engine, rollup):
    ingest(spec(flawed, rollup, maxParseExceptions=2 * FILES), *engine)
    failed = ingest(spec(flawed, rollup, maxParseExceptions=2 * FILES - 1), *engine, code=1)
    assert (failed.report["state"], failed.report["error_kind"]) == ("failed", "rows")
    assert f"Max parse exceptions[{2 * FILES - 1}] exceeded" in failed.stderr


@pytest.mark.parametrize("rollup", [True, False])
def test_a_job_over_the_limit_publishes_nothing(flawed, engine, tmp_path, rollup):
    ingest(spec(flawed, rollup, maxParseExceptions=2 * FILES - 1), "--output", f"{tmp_path}/", *engine, code=1)
    assert [*tmp_path.glob("part-*"), *tmp_path.glob("_SUCCESS")] == []


def test_report_parse_exceptions_allows_none(flawed):
    failed = ingest(spec(flawed, reportParseExceptions=True, maxParseExceptions=99, maxSavedParseExceptions=9), code=1)
    assert len(failed.report["parse_errors"]) == 1


@pytest.mark.parametrize(("most", "kept"), [(3, 3), (50, 2 * FILES)])
def test_saved_errors_show_the_row_and_the_value(flawed, engine, most, kept):
    errors = ingest(spec(flawed, maxSavedParseExceptions=most), *engine).report["parse_errors"]
    assert len(errors) == kept
    for error in errors:
        row = json.loads(error["input"])
        assert ('"soon"' if row["at"] == "soon" else '"one"') in error["message"]


def test_errors_are_logged_on_request(flawed, servers):
    cluster = servers.cluster(workers=1)
    logs = lambda: "".join(server.log for server in servers.started)  # noqa: E731
    ingest(spec(flawed), *cluster.flags)
    assert "soon" not in logs()
    ingest(spec(flawed, logParseExceptions=True), *cluster.flags)
    assert "soon" in logs()


def test_an_exception_in_an_expression_fails_the_job_without_retries(sales, engine):
    schema = {"transformSpec": transforms(x="10 / till"), "dimensionsSpec": {"dimensions": ["x"]}}
    failed = ingest(task(sales, **schema), *engine, code=1)
    assert "zero" in failed.stderr
    assert failed.report["retries"] == 0


def test_an_expression_is_not_evaluated_where_it_is_not_needed(sales):
    made = transforms(shop="if(till > 0 || till == 0, shop, 1 / 0)", unused="10 / till", till="10 / till")
    kept = {"filter": {"type": "not", "field": {"type": "selector", "dimension": "note", "value": "none"}}}
    metrics = [{"type": "longSum", "name": "sum", "fieldName": "till"}]
    assert ingest(task(sales, transformSpec=made | kept, metricsSpec=metrics)).rows == daily_counts(rows=10 + 5 + 3 + 2)
