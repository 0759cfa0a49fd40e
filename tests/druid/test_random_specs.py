"""Random rows and specs give the rows and counters of a naive model. RANDOM_TABLES=500 searches further."""

import json
import os
import random
from collections import Counter
from decimal import Decimal
from itertools import combinations

import pytest

from druid.model.ingestion import Ingestion
from druid.model.values import collapse, millis
from druid.random_rows import Sample
from druid.random_specs import RandomSpec
from druid.specs import COUNTERS, ingest, task
from support.folders import manifest, read_parts

TABLES = int(os.environ.get("RANDOM_TABLES", "16"))
SPECS_PER_TABLE = 8
SPLITTINGS = [[], ["--split-files", 1], ["--split-files", 3], ["--split-size", "4KiB"]]
JSON_TEXT = {b"delta.type": b"json"}


def model_of(sample, schema):
    return Ingestion(schema, sample.table.schema.names, sample.files)


def comparable(table, model):
    strings = {entry["name"] for entry in model.dimensions if entry.get("type", "string") == "string"}

    def plain(name, value):
        if name == "__time":
            return millis(value)
        if value is not None and table.field(name).metadata == JSON_TEXT:
            return json.loads(value)
        if name in strings and isinstance(value, list):
            return collapse(value)
        return float(value) if isinstance(value, Decimal) else value

    assert table.column_names == model.names
    return [repr([plain(*cell) for cell in row.items()]) for row in table.to_pylist()]


def possible_counters(model, files_read):
    """A pruned file is in no counter, and only one that gives no row may be pruned."""
    total = sum(model.counters, Counter())
    barren = [file for file in model.counters if not file["processed"] and not file["processed_with_error"]]
    for pruned in combinations(barren, len(model.counters) - files_read):
        left = total - sum(pruned, Counter())
        yield {name: left[name] for name in COUNTERS}


def check(sample, schema, model, flags, folder=None):
    spec = task(sample.table, **({"granularitySpec": None} | schema))
    flags = [*flags, "--output", f"{folder}/"] if folder else flags
    shown = f"{json.dumps(spec)} {flags}"
    outcome = ingest(spec, *flags, code=None)
    assert outcome.report and outcome.report["state"] == "succeeded", f"{outcome.stderr}\n{shown}"

    tables = read_parts(folder).values() if folder else [outcome.table]
    got = Counter(row for table in tables for row in comparable(table, model))
    wanted = Counter(map(repr, model.rows))
    extra, missing = sorted(got - wanted)[:4], sorted(wanted - got)[:4]
    assert not extra and not missing, f"{model.names}\nextra {extra}\nmissing {missing}\n{shown}"
    assert outcome.report["counters"] in list(possible_counters(model, outcome.report["files"])), shown
    assert outcome.report["rows"] == (manifest(folder)["rows"] if folder else len(model.rows))
    return outcome.report


@pytest.mark.parametrize("seed", range(TABLES))
def test_specs_agree_with_the_model(tmp_path, cluster, seed):
    chance = random.Random(seed)
    sample = Sample(tmp_path / "table", chance, rows_per_file=40)
    for number in range(SPECS_PER_TABLE):
        schema = RandomSpec(chance, sample).data_schema()
        model = model_of(sample, schema)
        for splitting in chance.sample(SPLITTINGS, 2):
            place = cluster.flags if chance.random() < 0.3 else []
            check(sample, schema, model, [*splitting, *place])
        if number == 0:
            check(sample, schema, model, ["--split-files", 1], tmp_path / "out")


@pytest.mark.parametrize("seed", range(TABLES // 4))
def test_rollups_that_spill_agree_with_the_model(tmp_path, cluster, seed):
    chance = random.Random(seed)
    sample = Sample(tmp_path / "table", chance, rows_per_file=900)
    while True:
        schema = RandomSpec(chance, sample).data_schema()
        schema["dimensionsSpec"] = {"dimensions": ["serial", chance.choice(["shop", "word", "tags"])]}
        schema["granularitySpec"] = {"queryGranularity": "month", "segmentGranularity": "year"}
        model = model_of(sample, schema)
        if len(model.rows) > 2000 and len(model.metrics) > 2:
            break

    small = ["--memory", "64KiB"]
    reports = [
        check(sample, schema, model, small),
        check(sample, schema, model, [*small, "--split-files", 1, *cluster.flags]),
        check(sample, schema, model, [*small, "--split-size", "16KiB"], tmp_path / "out"),
    ]
    assert all(report["spilled_bytes"] > 0 for report in reports)


def test_the_random_specs_reach_every_counter_and_merge_rows(tmp_path):
    """Agreement would prove little if the specs kept no rows, or all of them as they were."""
    seen = Counter()
    for seed in range(6):
        chance = random.Random(seed)
        sample = Sample(tmp_path / str(seed), chance, rows_per_file=40)
        for _ in range(SPECS_PER_TABLE):
            model = model_of(sample, RandomSpec(chance, sample).data_schema())
            total = sum(model.counters, Counter())
            seen.update(total.keys())
            seen["merged"] += 0 < len(model.rows) < total["processed"] + total["processed_with_error"]
    assert min(seen[name] for name in (*COUNTERS, "merged")) >= 8, seen
