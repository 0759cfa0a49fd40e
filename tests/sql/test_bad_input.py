"""SQL that is too large, that needs too much, or that reaches for what it may not."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sql.running import refusal, rows
from support.delta import numbered_table
from support.servers import Cluster

SMALL = ["--memory", "16MiB"]
DOUBLING = "WITH t0 AS (SELECT 1 AS a)" + "".join(
    f", t{n + 1} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})" for n in range(40)
)


@pytest.mark.parametrize(
    ("statement", "limit"),
    [
        pytest.param("SELECT '" + "x" * (1 << 20) + "'", "1 MiB", id="long"),
        pytest.param("SELECT " + "(" * 100_000 + "1" + ")" * 100_000, "200 levels", id="parentheses"),
        pytest.param("SELECT " + "NOT " * 100_000 + "true", "200 levels", id="prefixes"),
        pytest.param("SELECT 1" + " + 1" * 200_000, "200 levels", id="a chain"),
        pytest.param("SELECT " + "CASE WHEN true THEN " * 20_000 + "1" + " END" * 20_000, "200 levels", id="cases"),
        pytest.param("SELECT 1" + " UNION ALL SELECT 1" * 50_000, "limit of", id="unions"),
        pytest.param("SELECT 1 FROM " + ", ".join(["range(1)"] * 5000), "limit of", id="tables"),
        pytest.param(DOUBLING + " SELECT * FROM t40", "limit of", id="doubling queries"),
        pytest.param("SELECT " + "nullif(" * 60 + "id" + ", 1)" * 60 + " FROM range(1)", "too large", id="doubling"),
        pytest.param("SELECT repeat('abc', 2000000000)", "512 MiB", id="a value"),
    ],
)
def test_limits(cluster, statement, limit):
    assert limit in refusal(statement, *cluster.flags, timeout=60)
    assert rows("SELECT 1", *cluster.flags) == [(1,)]


def test_long_lists_within_the_limits_work():
    assert rows(f"SELECT count(*) FROM range(9000) WHERE id IN ({', '.join(map(str, range(0, 20000, 2)))})") == [
        (4500,)
    ]
    assert rows(f"SELECT count(*) FROM range(900) WHERE {' OR '.join(f'id * 2 = {n}' for n in range(500))}") == [(250,)]


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1) TO '{}/out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'",
        "SET datafusion.execution.batch_size = 1",
        "SHOW ALL",
        "SELECT * FROM information_schema.df_settings",
        "SELECT 1 INTO t",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{}/out.csv'",
        "SELECT arrow_cast(1, 'Int8')",
    ],
)
def test_datafusions_own_sql_cannot_be_reached(tmp_path, statement):
    refusal(statement.format(tmp_path))
    assert not list(tmp_path.iterdir())


def test_allow_binds_every_path_in_the_text(servers, tmp_path):
    for name in ("open", "closed"):
        numbered_table(tmp_path / name / "t", files=1, rows_per_file=2)
        pq.write_table(pa.table({"id": [1]}), tmp_path / name / "a.parquet")
        (tmp_path / name / "a.json").write_text('{"id": 1}')
    allow = ["--allow", tmp_path / "open"]
    flags = ["--coordinator", servers.coordinator(*allow, workers=[servers.worker(*allow)]).url]
    for statement in (
        "SELECT * FROM delta.`{}/t`",
        "SELECT 1 WHERE EXISTS (SELECT * FROM parquet.`{}/a.parquet`)",
        "WITH a AS (SELECT * FROM json.`{}/*.json`) SELECT * FROM a",
        "SELECT * FROM read_csv('{}/a.json', header => false)",
        "EXPLAIN SELECT * FROM '{}/t'",
        "DESCRIBE HISTORY delta.`{}/t`",
        "SHOW TBLPROPERTIES delta.`{}/t`",
    ):
        rows(statement.format(tmp_path / "open"), *flags)
        for closed in ("closed", "open/../closed", "*"):
            assert "--allow" in refusal(statement.format(tmp_path / closed), *flags)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM range(1500000) GROUP BY id % 750000)", (750_000, 2)),
        ("SELECT id FROM range(1500000) ORDER BY -id OFFSET 1499999", (0,)),
        ("SELECT count(*) FROM range(1200000) a FULL JOIN range(600000, 1800000) b ON a.id = b.id", (1_800_000,)),
    ],
)
def test_what_outgrows_memory_spills(query, expected):
    assert rows(query, *SMALL) == [expected]


def test_a_query_that_cannot_spill_fails_with_a_remedy_and_the_servers_live(servers, tmp_path):
    (tmp_path / "no folder").touch()
    worker = servers.worker(env={"TMPDIR": str(tmp_path / "no folder")})
    cluster = Cluster(servers.coordinator(workers=[worker]), [worker])
    assert "TMPDIR" in refusal("SELECT id FROM range(3000000) ORDER BY -id OFFSET 2999999", *SMALL, *cluster.flags)
    assert "--memory" in refusal("SELECT size(collect_list(id)) FROM range(30000000)", *SMALL, *cluster.flags)
    assert rows("SELECT count(*) FROM range(5)", *cluster.flags) == [(5,)]
    assert cluster.workers[0].running
