"""Specs as people save them, and the limits on their size."""

import json
import re

import pytest

from druid.specs import daily_counts, ingest, task, transforms, tuples
from support.cli import run


def commented(text):
    text = text.replace('"dataSchema": {', '"dataSchema": { // what "becomes of a row\n /* {[,\n */')
    return f"# exported\n{text}\n// end"


SAVINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: commented(text).replace("\n", "\r\n").encode(),
    "UTF-16 LE": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "UTF-16 BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "comments": lambda text: commented(text).encode(),
    "trailing commas": lambda text: re.sub(r"(\n *[\]}])", r",\1", text).encode(),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0").encode(),
    "the inner object alone": lambda text: json.dumps(json.loads(text)["spec"]).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_spec_as_it_was_saved(sales, saving):
    spec = task(sales, transformSpec=transforms(shop="concat(shop, ' //é,]')"))
    outcome = ingest(SAVINGS[saving](json.dumps(spec, indent=2, ensure_ascii=False)))
    assert outcome.rows == daily_counts(shops=["north //é,]", "south //é,]"])


def test_a_spec_on_standard_input(sales, engine):
    result = run("run", "-", "--format", "arrow", *engine, stdin=json.dumps(task(sales)).encode())
    assert tuples(result.arrow()) == daily_counts()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('/* one\n */ {\n  "type": "index"\n  "spec": {}}', "expected `,` or `}` at line 4 column 3"),
        ("{\r\n  “type”: 1}", "line 2 column 3"),
        ("{\r\n  'type': 1}", "straight double quotes"),
        ('{"type": "index', "line 1"),
        ("", "line 1"),
        ("[]", "object"),
    ],
)
def test_broken_json_gets_its_place_and_cause(text, said):
    assert said in ingest(text.encode(), code=2).stderr


def test_a_missing_file_is_named(tmp_path):
    assert "absent.json" in run("run", tmp_path / "absent.json", code=2).stderr


def test_the_limit_on_size(sales, engine):
    text = json.dumps(task(sales)).encode()
    assert ingest(text.ljust(4 << 20), *engine).rows == daily_counts()
    assert "4 MiB" in ingest(text.ljust((4 << 20) + 1), *engine, code=2).stderr


def negated(table, times):
    nested = '{"type": "not", "field": ' * times + '{"type": "true"}' + "}" * times
    return json.dumps(task(table, transformSpec={"filter": "HERE"})).replace('"HERE"', nested).encode()


def test_the_limit_on_nesting(sales, engine):
    assert ingest(negated(sales, 414), *engine).rows == daily_counts()
    assert "420" in ingest(negated(sales, 100_000), *engine, code=2).stderr


@pytest.mark.parametrize(
    "nest",
    [lambda n: "lower(" * n + "shop" + ")" * n, lambda n: "(" * n + "shop" + ")" * n, lambda n: "shop" + "+''" * n],
)
def test_the_limit_on_an_expression(sales, engine, nest):
    assert ingest(task(sales, transformSpec=transforms(shop=nest(240))), *engine).rows == daily_counts()
    assert "250" in ingest(task(sales, transformSpec=transforms(shop=nest(100_000))), *engine, code=2).stderr


def test_a_filter_with_very_many_values(sales):
    kept = {"type": "in", "dimension": "till", "values": [str(till) for till in range(3, 50_000)]}
    assert ingest(task(sales, transformSpec={"filter": kept})).rows == daily_counts(rows=2)
