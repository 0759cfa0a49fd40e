"""Two runs on one state, in a folder and in an object store."""

import signal
from contextlib import ExitStack, contextmanager

import pytest

from client.incremental.copies import Copy, show
from client.incremental.tables import append
from support.cli import ids, run, start
from support.servers import dead_url
from support.stores.bucket import flags
from support.stores.proxy import FaultProxy
from support.waiting import wait_until

ONE_FILE = ["--max-files-per-trigger", 1]


@pytest.fixture(params=["local", "s3"])
def place(request, state):
    """A state's location, and the variables that reach it."""
    if request.param == "local":
        return state, {}
    return f"{request.getfixturevalue('s3').root}/state", request.getfixturevalue("minio").env


@contextmanager
def held_run(table, state, env, folder):
    """A run whose loader waits in the first batch until `folder/go` exists, and adds its rows to `folder/rows`."""
    loader = "touch began; while [ ! -e go ] && kill -0 $PPID; do sleep 0.02; done; cat >> rows"
    with start("scan", table, "--state", state, "--exec", loader, *ONE_FILE, env=env, cwd=folder) as client:
        wait_until(lambda: (folder / "began").exists() or client.process.poll() is not None, "the first batch")
        assert client.process.poll() is None, client.stderr
        yield client


def test_a_state_has_one_owner(table, place, tmp_path):
    state, env = place
    with held_run(table, state, env, tmp_path) as first:
        second = run("scan", table, "--state", state, env=env, code=75)
        assert (second.stdout, "another run" in second.stderr) == (b"", True)
        run("state", "set", state, "--version", 1, env=env, code=75)
        run("state", "reset", state, env=env, code=75)
        assert show(state, env=env)["pending"]
        (tmp_path / "go").touch()
        first.finish()
    append(table, [4])
    # A run that ends gives its lease back.
    assert ids(table, "--state", state, env=env) == [4]


def test_runs_that_start_together_deliver_each_row_once(table, place):
    state, env = place
    with ExitStack() as stack:
        clients = [stack.enter_context(start("scan", table, "--state", state, *ONE_FILE, env=env)) for _ in range(4)]
        results = [client.finish(code=None) for client in clients]
    assert {result.code for result in results} <= {0, 75}, [result.stderr for result in results]
    assert sorted(row["id"] for result in results for row in result.rows()) == [1, 2, 3]


def test_an_owner_that_sleeps_through_its_lease_cannot_move_the_state(table, s3, minio, tmp_path):
    state, env = f"{s3.root}/state", minio.env
    with held_run(table, state, env, tmp_path) as first:
        first.process.send_signal(signal.SIGSTOP)
        append(table, [4])

        def take_over():
            result = run("scan", table, "--state", state, env=env, code=None)
            assert result.code in (0, 75), result.stderr
            return result.rows()

        assert sorted(row["id"] for row in wait_until(take_over, "the lease to end")) == [1, 2, 3, 4]
        before = show(state, env=env)
        (tmp_path / "go").touch()
        first.process.send_signal(signal.SIGCONT)
        first.finish(code=75)
    assert show(state, env=env) == before
    assert '{"id":3}' not in (tmp_path / "rows").read_text()


def test_a_write_to_the_state_whose_answer_is_lost(table, s3, tmp_path):
    copy = Copy(table, tmp_path)
    copy.state = f"{s3.root}/state"
    with FaultProxy(s3.endpoint, "lost", lambda request: request.method == "PUT") as proxy:
        copy.run(*ONE_FILE, *flags("--state-option", s3.options(proxy.url)))
    assert len(proxy.spoiled) >= 3
    assert copy.batches() == [[1, 2], [3]]


def test_the_state_is_reached_with_the_output_s_options(table, s3):
    command = ["scan", table, "--state", f"{s3.root}/state", "--output", f"{s3.root}/out/"]
    # Were the options not used, the request would still stay on loopback.
    with dead_url() as nowhere:
        run(*command, *flags("--output-option", s3.options()), env={"AWS_ENDPOINT_URL": nowhere})
    [batch] = {path.split("/")[0] for path in s3.files("out")}
    assert sorted(s3.output(f"out/{batch}")["id"].to_pylist()) == [1, 2, 3]
    assert not any(s3.secret.encode() in entry for entry in s3.files("state").values())
