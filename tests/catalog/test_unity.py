"""Names and temporary credentials from Unity Catalog. The catalog is a stand-in; the S3 server is real."""

import time
from contextlib import contextmanager

import pyarrow as pa
import pytest

from catalog.unity import HOUR, Door, Unity, aws_loan, key_of
from support.cli import ids, run, start
from support.delta import Table, numbered_table
from support.servers import dead_url
from support.services import Etcd, Minio
from support.stores.azure import Azure
from support.stores.bucket import flags
from support.stores.gcs import Gcs
from support.stores.proxy import FaultProxy
from support.stores.s3 import S3
from support.waiting import wait_until

NAME = "main.sales.orders"
FILES = 24
IDS = list(range(FILES))


@pytest.fixture
def unity():
    with Unity() as server:
        yield server


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """More files than a reader fetches ahead."""
    return numbered_table(tmp_path_factory.mktemp("orders") / "t", files=FILES, rows_per_file=1)


@pytest.fixture(scope="module")
def s3(tmp_path_factory, table):
    with Minio(tmp_path_factory.mktemp("minio")) as minio:
        bucket = S3(minio)
        bucket.upload(table)
        yield bucket


@pytest.fixture
def door(s3, unity):
    unity.add(NAME, f"{s3.root}/table")
    unity.lend = lambda: aws_loan(s3)
    with Door(s3) as door:
        yield door


@pytest.fixture
def env(unity, door):
    """A process whose own S3 key is wrong."""
    return unity.env | {"AWS_ENDPOINT_URL": door.url, "AWS_SECRET_ACCESS_KEY": "wrong", "DELTASPLIT_LOG_LEVEL": "debug"}


def lent(unity, part="access_key_id"):
    return {loan["aws_temp_credentials"][part] for loan in unity.loans}


def assert_no_secret(unity, *texts):
    assert unity.loans
    for text in texts:
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        for secret in [unity.token, *lent(unity, "secret_access_key"), *lent(unity, "session_token")]:
            assert secret not in text


def test_a_local_table_needs_no_credentials(unity, table):
    unity.add(NAME, table.path.as_uri(), table_type="MANAGED")
    assert ids(NAME, "--catalog", f"{unity.url}/api/2.1/unity-catalog/", "--catalog-token", unity.token) == IDS
    assert unity.loans == []


def test_the_listing_follows_pages_and_leaves_out_what_is_not_delta(unity):
    names = ["a.x.one", "a.x.two", "a.y.three", "b.x.four"]
    for name in names:
        unity.add(name, f"s3://lake/{name}")
    unity.add("a.x.view", None, table_type="VIEW", data_source_format=None)
    unity.add("c.x.text", "s3://lake/text", data_source_format="CSV")
    listed = run("catalog", "list", "--json", env=unity.env).json()
    assert listed == [{"name": name, "location": f"s3://lake/{name}"} for name in names]


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"table_type": "VIEW", "data_source_format": None}, "VIEW"),
        ({"table_type": "MATERIALIZED_VIEW"}, "MATERIALIZED_VIEW"),
        ({"data_source_format": "PARQUET"}, "PARQUET"),
    ],
    ids=["view", "materialized view", "parquet"],
)
def test_what_is_not_a_delta_table_is_refused_by_name(unity, table, fields, naming):
    unity.add(NAME, table.path.as_uri(), **fields)
    assert naming in run("scan", NAME, env=unity.env, code=2).stderr


def test_a_catalog_managed_table_is_refused_by_name(unity, tmp_path):
    table = Table(tmp_path / "t", {"id": pa.int64()}, features=["catalogManaged"])
    unity.add(NAME, table.path.as_uri(), table_type="MANAGED")
    assert "catalogManaged" in run("scan", NAME, env=unity.env, code=1).stderr


@pytest.mark.parametrize("name", ["main.sales.missing", "orders"])
def test_an_unknown_name(unity, name):
    assert "CATALOG.SCHEMA.TABLE" in run("scan", name, env=unity.env, code=2).stderr


def test_a_wrong_token_is_called_that_and_not_shown(unity):
    result = run("scan", NAME, env=unity.env | {"DELTASPLIT_CATALOG_TOKEN": "hunter2"}, code=1)
    assert "--catalog-token" in result.stderr
    assert "hunter2" not in result.stderr + run("scan", "--help", env={"DELTASPLIT_CATALOG_TOKEN": "hunter2"}).text


def test_only_a_file_catalog_is_changed(unity, table):
    for command in (["add", NAME, table], ["remove", NAME]):
        assert "file" in run("catalog", *command, env=unity.env, code=2).stderr
    assert unity.requests == []


def test_a_catalog_that_is_down_is_not_mistaken_for_one_that_lacks_the_name(tmp_path):
    numbered_table(tmp_path / NAME, files=1, rows_per_file=1)
    with dead_url() as url:
        result = run("scan", NAME, "--catalog", url, cwd=tmp_path, code=None)
    assert (result.code in (1, 75), result.stdout, url in result.stderr) == (True, b"", True)


@pytest.mark.parametrize("fault", [429, "reset"])
def test_passing_faults_are_retried(unity, env, fault):
    with FaultProxy(unity.url, fault) as proxy:
        assert ids(NAME, env=env | {"DELTASPLIT_CATALOG": proxy.url}) == IDS
    assert {request.method for request in proxy.spoiled} == {"GET", "POST"}


@pytest.mark.parametrize(("faults", "code"), [(3, 0), (4, 1)])
def test_a_call_is_retried_three_times(unity, faults, code):
    with FaultProxy(unity.url, 503, times=faults) as proxy:
        run("catalog", "list", env=unity.env | {"DELTASPLIT_CATALOG": proxy.url}, code=code)
    assert len(proxy.requests) == 4


def test_one_loan_serves_a_whole_scan(unity, door, env):
    assert ids(NAME, "--split-files", 1, env=env) == IDS
    assert len(unity.loans) == 1
    assert {key_of(request) for request in door.requests} == lent(unity)


def test_a_location_is_read_with_our_own_credentials(unity, s3, env):
    assert "denied" in run("scan", f"{s3.root}/table", env=env, code=1).stderr
    assert unity.requests == []


def test_a_catalog_that_lends_nothing_leaves_us_our_own_credentials(unity, s3, env):
    unity.lend = dict
    assert ids(NAME, env=env | {"AWS_SECRET_ACCESS_KEY": s3.secret}) == IDS


@pytest.mark.parametrize("place", ["embedded", "cluster"])
def test_a_catalog_without_credentials_for_the_bucket_leaves_us_our_own(unity, s3, env, servers, place):
    unity.lending_fails_with, unity.lending_error_code = 400, "FAILED_PRECONDITION"
    env |= {"AWS_SECRET_ACCESS_KEY": s3.secret}
    cluster = servers.cluster(workers=1, env=env).flags if place == "cluster" else []
    assert ids(NAME, "--split-files", 1, *cluster, env=env) == IDS
    assert sum(request.method == "POST" for request in unity.requests) < FILES


@pytest.mark.parametrize("cloud", [Azure, Gcs])
def test_a_catalog_without_credentials_for_another_cloud_leaves_us_our_own(unity, table, cloud):
    unity.lending_fails_with, unity.lending_error_code = 400, "FAILED_PRECONDITION"
    with cloud() as store:
        unity.add(NAME, store.upload(table))
        assert ids(NAME, *flags("--storage-option", store.options()), env=unity.env) == IDS


@pytest.mark.parametrize(("status", "code"), [(403, "PERMISSION_DENIED"), (400, "INVALID_ARGUMENT")])
def test_our_own_credentials_do_not_get_round_a_refusal(unity, door, s3, env, status, code):
    unity.lending_fails_with, unity.lending_error_code = status, code
    result = run("scan", NAME, env=env | {"AWS_SECRET_ACCESS_KEY": s3.secret}, code=None)
    assert (result.code in (1, 2), result.stdout, door.requests) == (True, b"", [])


def test_a_refused_loan_says_what_to_do(unity, env):
    unity.lending_fails_with = 403
    assert "give its location" in run("scan", NAME, env=env, code=1).stderr


def test_output_beside_the_table_is_written_with_our_own_credentials(s3, env):
    run("scan", NAME, "--output", f"{s3.root}/table-copy/", env=env | {"AWS_SECRET_ACCESS_KEY": s3.secret})
    assert s3.output("table-copy").num_rows == FILES


def test_azure_and_google_credentials(unity, table):
    with Azure() as azure, Gcs() as gcs:
        loans = {
            azure: {"azure_user_delegation_sas": {"sas_token": azure.sas("rl")}},
            gcs: {"gcp_oauth_token": {"oauth_token": gcs.secret}},
        }
        for store, loan in loans.items():
            unity.add(NAME, store.upload(table))
            unity.lend = loan.copy
            wrong = flags("--storage-option", store.options(secret=store.wrong_secret))
            assert ids(NAME, *wrong, env=unity.env) == IDS


def test_splits_and_reports_hold_no_secret_and_their_reader_borrows_for_itself(unity, env, tmp_path):
    plan = run("plan", NAME, env=env)
    rows = run("read-split", stdin=plan.stdout, env=env)
    assert sorted(row["id"] for row in rows.rows()) == IDS
    results = [plan, rows, *(run(command, NAME, "--json", env=env) for command in ["describe", "explain", "files"])]
    results.append(run("scan", NAME, "--output", f"{tmp_path}/out/", "--report", tmp_path / "report", env=env))
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert_no_secret(unity, *written, *(text for result in results for text in (result.stdout, result.stderr)))


@contextmanager
def outliving_its_loans(unity, door, table, *args, env):
    """A scan that is held at an early file until every loan so far has expired."""
    unity.life_seconds, door.held_path = 1, table.adds[2]["path"]
    with start("scan", NAME, "--split-files", 1, *args, env=env) as client:
        wait_until(lambda: door.holding.is_set() or client.process.poll() is not None, "the scan to be held")
        assert door.holding.is_set(), client.stderr
        unity.life_seconds = HOUR
        time.sleep(1)
        door.expired = {
            loan["aws_temp_credentials"]["access_key_id"]
            for loan in unity.loans
            if loan["expiration_time"] <= time.time() * 1000
        }
        assert door.expired
        yield client


def assert_renewed(unity, door, client):
    asked = len(door.requests)
    door.opened.set()
    result = client.finish()
    assert sorted(row["id"] for row in result.rows()) == IDS
    later_keys = {key_of(request) for request in door.requests[asked:]}
    assert later_keys
    assert later_keys <= lent(unity) - door.expired
    return result


def test_a_loan_that_expires_mid_job_is_renewed(unity, door, table, env):
    with outliving_its_loans(unity, door, table, "--threads", 1, env=env) as client:
        assert_no_secret(unity, assert_renewed(unity, door, client).stderr)


@pytest.mark.parametrize(("status", "words"), [(403, "no credentials for"), (404, "no longer has credentials for")])
def test_a_loan_that_cannot_be_renewed_fails_the_job(unity, door, table, env, status, words):
    with outliving_its_loans(unity, door, table, "--threads", 1, env=env) as client:
        unity.lending_fails_with = status
        door.opened.set()
        assert f"{words} {NAME}" in client.finish(1).stderr


def test_each_server_borrows_and_renews_for_itself(unity, door, table, env, servers, tmp_path):
    with Etcd(tmp_path / "etcd") as etcd:
        servers.worker("--etcd", etcd.url, "--slots", 1, env=env)
        cluster = ["--coordinator", servers.coordinator("--etcd", etcd.url, env=env).url]
        with outliving_its_loans(unity, door, table, "--job-id", "named", *cluster, env={}) as client:
            result = assert_renewed(unity, door, client)
        assert run("describe", NAME, "--json", *cluster).json()["version"] == 1
        assert ids(NAME, *cluster, env=env) == IDS
        status, plan = run("jobs", "status", "named", "--json", *cluster), run("plan", NAME, *cluster)
        records = etcd.contents()
    assert any(b"named" in key for key in records)
    logs = [server.log for server in servers.started]
    assert_no_secret(unity, result.stderr, status.stdout, plan.stdout, *records.values(), *logs)


def test_a_worker_without_the_catalog_gets_no_credentials_from_its_coordinator(unity, env, servers):
    worker = servers.worker(env=env | dict.fromkeys(unity.env))
    coordinator = servers.coordinator(workers=[worker], env=env)
    result = run("scan", NAME, "--coordinator", coordinator.url, code=1)
    assert ("denied" in result.stderr, result.stdout) == (True, b"")
