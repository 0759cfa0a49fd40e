"""A spec that cannot be honoured is refused before any work, with the path of what is wrong."""

import pytest

from druid.specs import COUNT, daily_counts, ingest, task, transforms

SCHEMA = "$.spec.dataSchema"
SOURCE = "$.spec.ioConfig.inputSource"
SKETCHES = ["hyperUnique", "cardinality", "thetaSketch", "HLLSketchBuild", "quantilesDoublesSketch", "ddSketch"]


def metric(kind, **members):
    return {"metricsSpec": [COUNT, {"type": kind, "name": "m", "fieldName": "till"} | members]}


def row_filter(kind, **members):
    return {"transformSpec": {"filter": {"type": "and", "fields": [{"type": "true"}, {"type": kind} | members]}}}


def expression(text):
    return {"transformSpec": transforms(x=text)}


FILTER = f"{SCHEMA}.transformSpec.filter.fields[1]"
EXPRESSION = f"{SCHEMA}.transformSpec.transforms[0].expression"
CASES = [
    *((metric(kind), f"{SCHEMA}.metricsSpec[1]", kind) for kind in [*SKETCHES, "javascript", "doubleMean"]),
    (metric("longsum"), f"{SCHEMA}.metricsSpec[1]", '"longSum"'),
    (metric("longSum", fieldName=None), f"{SCHEMA}.metricsSpec[1]", "fieldName"),
    (metric("longSum", name="shop"), SCHEMA, '"shop"'),
    (
        metric("filtered", filter={"type": "true"}, aggregator={"type": "thetaSketch", "name": "s"}),
        f"{SCHEMA}.metricsSpec[1].aggregator",
        "thetaSketch",
    ),
    (row_filter("javascript", dimension="shop", function="f"), FILTER, "javascript"),
    (row_filter("spatial", dimension="shop"), FILTER, "spatial"),
    (row_filter("selector", dimension="shop", extractionFn={"type": "lookup"}), f"{FILTER}.extractionFn", "lookup"),
    (row_filter("regex", dimension="shop", pattern="("), FILTER, "("),
    (row_filter("bound", dimension="shop", lower="a", ordering="best"), f"{FILTER}.ordering", "best"),
    (expression("lookup(shop, 'names')"), EXPRESSION, "lookup"),
    (expression("uper(shop)"), EXPRESSION, "uper"),
    (expression("till +"), EXPRESSION, "expected"),
    (expression("substring(shop)"), EXPRESSION, "substring"),
    ({"timestampSpec": None}, SCHEMA, "timestampSpec"),
    ({"dimensionsSpec": None}, SCHEMA, "dimensionsSpec"),
    ({"dataSource": None}, SCHEMA, "dataSource"),
    ({"dataSource": "a/b"}, f"{SCHEMA}.dataSource", "slashes"),
    ({"timestampSpec": {"format": "yyyy-MM-dd X"}}, f"{SCHEMA}.timestampSpec", "X"),
    ({"timestampSpec": {"missingValue": "soon"}}, f"{SCHEMA}.timestampSpec.missingValue", "ISO"),
    ({"dimensionsSpec": {"dimensions": ["shop", "shop"]}}, SCHEMA, '"shop"'),
    ({"dimensionsSpec": {"dimensions": "shop"}}, f"{SCHEMA}.dimensionsSpec.dimensions", "list"),
    (
        {"dimensionsSpec": {"dimensions": ["shop"], "dimensionExclusions": ["shop"]}},
        f"{SCHEMA}.dimensionsSpec.dimensions[0]",
        "dimensionExclusions",
    ),
    ({"granularitySpec": {"queryGranularity": "fortnight"}}, f"{SCHEMA}.granularitySpec.queryGranularity", "fortnight"),
    (
        {"granularitySpec": {"queryGranularity": {"type": "period", "period": "P1D", "timeZone": "Mars/Base"}}},
        f"{SCHEMA}.granularitySpec.queryGranularity",
        "Mars/Base",
    ),
    ({"granularitySpec": {"intervals": ["2025-05-01"]}}, f"{SCHEMA}.granularitySpec.intervals[0]", "2025-05-01"),
    ({"source": {"type": "s3"}}, SOURCE, '"delta"'),
    ({"source": {"tablePath": None}}, SOURCE, "tablePath"),
    ({"source": {"snapshotVersion": "latest"}}, f"{SOURCE}.snapshotVersion", "number"),
    ({"tuning": {"maxNumConcurrentSubTasks": 0}}, "$.spec.tuningConfig.maxNumConcurrentSubTasks", "at least 1"),
    ({"tuning": {"splitHintSpec": {"maxSplitSize": "big"}}}, "$.spec.tuningConfig.splitHintSpec.maxSplitSize", "size"),
]


@pytest.mark.parametrize(("change", "path", "cause"), CASES, ids=[f"{path}-{cause}" for _, path, cause in CASES])
def test_a_refusal_names_the_path_and_the_cause(tmp_path, change, path, cause):
    # There is no table, so the refusal has come before any attempt to open it.
    refused = ingest(task(tmp_path / "absent", **change), "--output", f"{tmp_path}/out/", code=2)
    assert path in refused.stderr
    assert cause in refused.stderr.partition(path)[2]
    assert list(tmp_path.iterdir()) == []


def test_another_kind_of_task_is_refused(sales):
    assert "compact" in ingest(task(sales) | {"type": "compact"}, code=2).stderr


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ({"snapshotVersion": 9}, "9"),
        ({"filter": {"type": "=", "column": "shpo", "value": "north"}}, "shpo"),
        ({"filter": {"type": "=", "column": "till", "value": "many"}}, "many"),
    ],
)
def test_what_the_table_lacks_is_a_wrong_request(sales, engine, source, named):
    assert named in ingest(task(sales, source=source), *engine, code=2).stderr


PINNED = {"source": {"snapshotVersion": 2}, "tuning": {"splitHintSpec": {"maxSplitSize": "1MiB", "maxNumFiles": 2}}}


@pytest.mark.parametrize(
    "flag", ["--columns=shop", "--version=1", "--timestamp=2024-01-01T00:02:00", "--split-size=2MiB", "--split-files=3"]
)
def test_an_option_that_contradicts_the_spec_is_refused(sales, flag):
    assert flag.partition("=")[0] in ingest(task(sales, **PINNED), flag, code=2).stderr


def test_options_that_repeat_the_spec_are_accepted(sales):
    outcome = ingest(task(sales, **PINNED), "--version=2", "--split-size=1MiB", "--split-files=2")
    assert outcome.rows == daily_counts(days=[0, 1])
