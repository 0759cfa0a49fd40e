"""`scan --format delta --replace-where` on columns that do not partition the table."""

import pytest
from deltalake import DeltaTable

from statements.running import files_in, operations, sql, tuples
from support.cli import run


@pytest.fixture
def replace(tmp_path):
    """Scans rows whose `v` is "new" into `tmp_path/t`."""
    sql(f"CREATE TABLE delta.`{tmp_path}/new` AS SELECT id AS k, 'new' AS v, id % 2 AS p FROM range(3, 9)")
    command = ["scan", tmp_path / "new", "--format", "delta", "--output", tmp_path / "t", "--replace-where"]
    return lambda *flags, **options: run(*command, *flags, **options)


def create(path, clauses=""):
    sql(f"CREATE TABLE delta.`{path}` {clauses} AS SELECT id AS k, 'old' AS v, id % 2 AS p FROM range(6)")
    return f"delta.`{path}`"


@pytest.mark.parametrize(
    "clauses",
    [
        "PARTITIONED BY (p)",
        "TBLPROPERTIES (delta.enableDeletionVectors = true, delta.enableRowTracking = true)",
        "TBLPROPERTIES (delta.columnMapping.mode = 'name')",
    ],
)
def test_only_the_matching_rows_go_and_in_the_same_commit(replace, tmp_path, engine, clauses):
    table, report = create(tmp_path / "t", clauses), tmp_path / "report.json"
    for _ in range(2):
        replace('abs("k") >= 4', "--where", "k IN (4, 7)", "--report", report, *engine)
    assert tuples(f"SELECT k, v FROM {table}") == [*((k, "old") for k in range(4)), (4, "new"), (7, "new")]
    assert operations(table)[1:] == ["WRITE"] * 2
    assert DeltaTable(tmp_path / "t").to_pyarrow_table(engine="datafusion").num_rows == 6
    assert '"rows": 2,' in report.read_text()
    assert not list(tmp_path.glob("t/_deltasplit/*"))


def test_a_row_outside_the_condition_changes_nothing(replace, tmp_path, engine):
    create(tmp_path / "t")
    before = files_in(tmp_path / "t")
    assert "k = 3" in replace("k > 3", *engine, code=1).stderr
    assert "--replace-where" in replace("abs(k) > 3; DROP TABLE t", *engine, code=2).stderr
    assert files_in(tmp_path / "t") == before


def test_the_first_run_makes_the_table_and_an_id_commits_once(replace, tmp_path):
    assert "k = 3" in replace("k > 3", code=1).stderr
    replace("k >= 3")
    for _ in range(2):
        replace("k = 8", "--where", "false", "--job-id", "once")
    assert tuples(f"SELECT max(k), count(*) FROM delta.`{tmp_path}/t`") == [(7, 5)]
    assert len(operations(f"delta.`{tmp_path}/t`")) == 2
