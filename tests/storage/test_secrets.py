"""Secrets stay out of everything that we print or keep."""

from urllib.parse import parse_qs, quote

import pytest

from support.cli import run
from support.folders import assert_same_rows
from support.services import Etcd
from support.stores.bucket import flags, independent_read
from support.stores.proxy import FaultProxy


@pytest.fixture
def env(env):
    return env | {"DELTASPLIT_LOG_LEVEL": "debug"}


def assert_absent(secret, *texts):
    for text in texts:
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        assert secret not in text
        assert quote(secret, safe="") not in text


def test_plans_reports_and_folders(store, env, small, tmp_path):
    url, access = store.upload(small), flags("--storage-option", store.options())
    plan = run("plan", url, *access, env=env)
    rows = run("read-split", "--format", "arrow", *access, stdin=plan.stdout, env=env)
    assert_same_rows(rows.arrow(), independent_read(small))
    results = [
        plan,
        rows,
        *(run(command, url, "--json", *access, env=env) for command in ["explain", "describe", "files"]),
    ]
    results.append(
        run("scan", url, "--output", f"{store.root}/out/", "--report", tmp_path / "report", *access, env=env)
    )
    printed = [text for result in results for text in (result.stdout, result.stderr)]
    assert_absent(store.secret, *printed, (tmp_path / "report").read_text(), *store.files("out").values())


def test_a_wrong_secret_is_called_that_and_not_shown(store, env, small):
    access = flags("--storage-option", store.options(secret=store.wrong_secret))
    result = run("scan", store.upload(small), *access, env=env, code=None)
    assert result.code in (1, 2)
    assert "denied" in result.stderr
    assert_absent(store.wrong_secret, result.stderr)


@pytest.mark.parametrize("fault", [403, "reset"])
@pytest.mark.parametrize("place", ["_delta_log", "table/part", "_staged/", "_journal/"])
def test_a_sas_is_not_shown_though_it_is_in_every_url(azure, env, small, fault, place):
    sas = azure.sas("rwdl")
    with FaultProxy(azure.endpoint, fault, lambda request: place in request.path) as proxy:
        access = flags("--storage-option", azure.location(proxy.url) | {"azure_storage_sas_token": sas})
        job = [azure.upload(small), "--output", f"{azure.root}/out/"]
        result = run("scan", *job, *access, env=env, code=None)
    assert result.code in ((1, 2) if fault == 403 else (0,)), result.stderr
    assert proxy.spoiled
    assert_absent(parse_qs(sas)["sig"][0], result.stderr)


def test_help_does_not_show_the_environment(env):
    secrets = {"DELTASPLIT_STORAGE_OPTION": "token=hunter2", "DELTASPLIT_OUTPUT_OPTION": "token=hunter2"}
    for command in ["scan", "worker", "coordinator"]:
        text = run(command, "--help", env=env | secrets | {"DELTASPLIT_TOKEN": "hunter2"}).text
        assert "--storage-option" in text
        assert "hunter2" not in text


def test_a_clusters_logs_and_records(s3, env, small, servers, tmp_path):
    with Etcd(tmp_path / "etcd") as etcd:
        settings = ["--etcd", etcd.url, *flags("--storage-option", s3.options())]
        servers.worker(*settings, env=env)
        cluster = ["--coordinator", servers.coordinator(*settings, env=env).url]
        run("submit", s3.upload(small), "--output", f"{s3.root}/out/", "--job-id", "copy", *cluster, env=env)
        status = run("jobs", "status", "copy", "--json", *cluster, env=env)
        records = etcd.contents()
    assert_same_rows(s3.output("out"), independent_read(small))
    assert any(b"copy" in key for key in records)
    assert_absent(s3.secret, status.stdout, *records.values(), *(server.log for server in servers.started))
