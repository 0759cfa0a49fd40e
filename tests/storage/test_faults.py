"""Storage that throttles, fails and hangs up costs time, and never rows."""

import json

import pytest

from support.cli import run, scan
from support.folders import assert_same_rows
from support.stores.bucket import flags, independent_read
from support.stores.proxy import FaultProxy


def through(proxy, store):
    return flags("--storage-option", store.options(proxy.url))


def is_data(request):
    return request.method == "GET" and "/table/part" in request.path


@pytest.mark.parametrize(
    ("cloud", "fault"),
    [
        *(("s3", fault) for fault in [429, 500, 503, "cut", "reset", "lost", "slow"]),
        *(("gcs", fault) for fault in [429, "cut", "lost"]),
        *(("azure", fault) for fault in [503, "cut", "lost"]),
    ],
)
def test_every_request_of_an_export_fails_once(request, env, small, cloud, fault):
    store = request.getfixturevalue(cloud)
    with FaultProxy(store.endpoint, fault) as proxy:
        run(
            "scan",
            store.upload(small),
            "--output",
            f"{store.root}/out/",
            "--split-files",
            1,
            *through(proxy, store),
            env=env,
        )
    assert any(map(is_data, proxy.spoiled))
    assert any("/_delta_log/" in spoiled.path for spoiled in proxy.spoiled)
    assert fault == "cut" or any(spoiled.method == "PUT" for spoiled in proxy.spoiled)
    assert_same_rows(store.output("out"), independent_read(small))


@pytest.mark.parametrize("fault", [503, "cut"])
def test_faults_in_the_middle_of_a_large_row_group(s3, env, large, fault):
    with FaultProxy(s3.endpoint, fault, is_data, times=2) as proxy:
        found = scan(s3.upload(large), *through(proxy, s3), env=env)
    assert len(proxy.spoiled) > 4
    assert_same_rows(found, independent_read(large))


@pytest.mark.parametrize("fault", [503, "lost"])
def test_faults_in_a_multipart_upload(store, env, large, fault):
    def of_an_upload(request):
        return "uploadId" in request.query or "blockid" in request.query

    # Only the first upload: one whose completion is lost cannot be told from one that never was.
    def of_the_first_upload(request):
        return of_an_upload(request) and request.path == next(filter(of_an_upload, proxy.requests)).path

    with FaultProxy(store.endpoint, fault, of_the_first_upload) as proxy:
        run("scan", large, "--output", f"{store.root}/out/", *through(proxy, store), env=env)
    assert len(proxy.spoiled) > 1
    assert_same_rows(store.output("out"), independent_read(large))


def test_a_split_is_retried_when_its_requests_run_out_of_retries(s3, env, small, tmp_path):
    def of_one_file(request):
        return request.method == "GET" and request.path.endswith(small.adds[2]["path"])

    with FaultProxy(s3.endpoint, 503, of_one_file, times=7) as proxy:
        found = scan(s3.upload(small), "--report", tmp_path / "report.json", *through(proxy, s3), env=env)
    assert len(proxy.spoiled) == 7
    assert json.loads((tmp_path / "report.json").read_text())["retries"] == 1
    assert_same_rows(found, independent_read(small))


def test_a_refusal_fails_the_job_without_retries(store, env, small, tmp_path):
    outputs = ["--output", f"{store.root}/out/", "--report", tmp_path / "report.json"]
    with FaultProxy(store.endpoint, 403, is_data, times=100) as proxy:
        result = run("scan", store.upload(small), *outputs, *through(proxy, store), env=env, code=1)
    assert json.loads((tmp_path / "report.json").read_text())["error_kind"] == "storage_denied"
    assert "denied" in result.stderr
    assert "part-0000" in result.stderr
    assert len(proxy.spoiled) == len({request.path for request in proxy.spoiled})
    assert "_SUCCESS" not in store.files("out")
