"""What a store's error means: it will last, another region has the bucket, or the call is to be repeated."""

import json

import pytest

from support.cli import ids, run, start
from support.folders import assert_same_rows
from support.stores.bucket import flags, independent_read
from support.stores.proxy import Interceptor
from support.stores.web import error
from support.waiting import wait_until

FOLLOW = ["--format", "ndjson", "--follow", "--poll-interval", "20ms"]
IDS = list(range(200))
REGION = "eu-north-1"


def through(proxy, store):
    return flags("--storage-option", store.options(proxy.url))


def is_listing(request):
    return "list-type" in request.query or request.query.get("comp") == "list"


def is_any(request):
    return True


def ending(client, proxy):
    """Fails as soon as the refusals have been repeated more often than one look at a table could need."""

    def has_ended():
        assert len(proxy.answered) < 15, f"it is still asking:\n{client.stderr}"
        return client.process.poll() is not None

    wait_until(has_ended, "the run to give up")
    return client.finish(code=None)


@pytest.mark.parametrize("since", ["the start", "the first batch"])
@pytest.mark.parametrize(
    ("cloud", "status", "code", "chosen"),
    [
        ("s3", 404, "NoSuchBucket", is_any),
        ("s3", 400, "ExpiredToken", is_any),
        ("s3", 400, "InvalidToken", is_any),
        ("s3", 403, "AccessDenied", is_listing),
        ("gcs", 404, "NoSuchBucket", is_any),
        ("gcs", 403, "AccessDenied", is_listing),
        ("azure", 404, "ContainerNotFound", is_any),
        ("azure", 403, "AuthorizationPermissionMismatch", is_listing),
    ],
)
def test_an_error_that_will_last_ends_a_follower(request, env, small, cloud, status, code, chosen, since):
    store = request.getfixturevalue(cloud)
    url = store.upload(small)

    def refuse(request):
        return chosen(request) and error(status, code)

    with (
        Interceptor(store.endpoint, refuse if since == "the start" else lambda request: None) as proxy,
        start("scan", url, *FOLLOW, *through(proxy, store), env=env) as client,
    ):
        if since == "the first batch":
            assert sorted(json.loads(client.stdout.readline())["id"] for _ in IDS) == IDS
            proxy.answer = refuse
        result = ending(client, proxy)
    assert result.code in (1, 2)
    assert store.root in result.stderr


def test_a_denied_listing_is_called_a_denial(store, env, small):
    with Interceptor(store.endpoint, lambda request: is_listing(request) and error(403, "AccessDenied")) as proxy:
        result = run("scan", store.upload(small), *through(proxy, store), env=env, code=1)
    assert "denied" in result.stderr
    assert len(proxy.answered) == len({request.target for request in proxy.answered})


def test_a_missing_output_bucket_is_named_and_not_retried(store, env, small):
    absent = f"{store.root}-absent"
    with Interceptor(store.endpoint, lambda request: None) as proxy:
        result = run("scan", small, "--output", f"{absent}/out/", *through(proxy, store), env=env, code=None)
    assert result.code in (1, 2)
    assert absent in result.stderr
    listings = [request.target for request in proxy.requests if is_listing(request)]
    assert len(listings) == len(set(listings))


def redirect():
    reply = error(301, "PermanentRedirect")
    reply.headers["x-amz-bucket-region"] = REGION
    return reply


@pytest.fixture
def far_away(s3):
    """The bucket, for those who sign for its region. MinIO itself takes any."""

    def answer(request):
        return f"/{REGION}/s3/" not in request.headers.get("Authorization", "") and redirect()

    with Interceptor(s3.endpoint, answer) as proxy:
        yield proxy


@pytest.mark.parametrize("configured", ["us-west-2", None])
def test_a_table_in_another_region(s3, far_away, env, small, configured):
    found = ids(s3.upload(small), "--split-files", 1, *through(far_away, s3), env=env | {"AWS_REGION": configured})
    assert found == IDS
    assert not any(request.path.endswith(".parquet") for request in far_away.answered)


def delta_rows(store, folder):
    for path, content in store.files("out").items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return independent_read(folder)


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_an_output_in_another_region(s3, far_away, env, small, tmp_path, kind):
    run("scan", small, "--format", kind, "--output", f"{s3.root}/out/", *through(far_away, s3), env=env)
    written = delta_rows(s3, tmp_path / "copy") if kind == "delta" else s3.output("out")
    assert_same_rows(written, independent_read(small))


def test_a_state_in_another_region(s3, far_away, env, small):
    state = ["--state", f"{s3.root}/state", *through(far_away, s3)]
    assert ids(small, *state, env=env) == IDS
    assert run("scan", small, "--format", "ndjson", *state, env=env).rows() == []


def test_workers_find_the_region_for_themselves(s3, far_away, env, small, servers):
    access = through(far_away, s3)
    coordinator = servers.coordinator(*access, workers=[servers.worker(*access, env=env)], env=env)
    run("submit", s3.upload(small), "--output", f"{s3.root}/out/", "--coordinator", coordinator.url, env=env)
    assert_same_rows(s3.output("out"), independent_read(small))


def test_a_redirect_that_never_ends_is_an_error(s3, env, small):
    with Interceptor(s3.endpoint, lambda request: redirect()) as proxy:
        result = run("scan", s3.upload(small), *through(proxy, s3), env=env, code=None)
    assert result.code in (1, 2)
    assert s3.root in result.stderr


def conflicts(s3, part):
    """Answers the first conditional write of each path with `part` in it as S3 does while another is under way."""
    seen = set()

    def answer(request):
        if request.method != "PUT" or not request.headers["If-None-Match"] or part not in request.path:
            return None
        is_first = request.path not in seen
        seen.add(request.path)
        return is_first and error(409, "ConditionalRequestConflict")

    return Interceptor(s3.endpoint, answer)


def test_a_conflict_on_a_journal_is_not_a_rival(s3, env, small):
    with conflicts(s3, "/_journal/") as proxy:
        run("scan", small, "--output", f"{s3.root}/out/", *through(proxy, s3), env=env)
    assert len(proxy.answered) > 1
    assert_same_rows(s3.output("out"), independent_read(small))


def test_a_conflict_on_a_commit_neither_skips_nor_repeats_a_version(s3, env, small, tmp_path):
    with conflicts(s3, "/_delta_log/") as proxy:
        output = ["--format", "delta", "--mode", "append", "--output", f"{s3.root}/out/", *through(proxy, s3)]
        for condition in ("id < 70", "id >= 70"):
            run("scan", small, "--where", condition, *output, env=env)
    assert len(proxy.answered) == 2
    assert sorted(s3.files("out/_delta_log")) == [f"{version:020}.json" for version in (0, 1)]
    assert_same_rows(delta_rows(s3, tmp_path / "copy"), independent_read(small))


def test_a_conflict_on_a_state_is_not_a_rival(s3, env, small):
    with conflicts(s3, "/_state/") as proxy:
        state = ["--state", f"{s3.root}/state", *through(proxy, s3)]
        assert ids(small, *state, env=env) == IDS
        assert run("scan", small, "--format", "ndjson", *state, env=env).rows() == []
    assert len(proxy.answered) > 1
