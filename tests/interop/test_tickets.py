"""Who may fetch rows, and for how long."""

import time

import pytest
from pyarrow import flight

from interop import stock
from interop.lake import start_lake
from interop.rows import assert_numbered
from support.delta import numbered_table
from support.waiting import wait_until


def assert_refused(server, ticket, words="ticket", **call):
    with pytest.raises(flight.FlightUnauthorizedError, match=words):
        stock.fetch(server, ticket, **call)


@pytest.fixture
def ticket(lake, many):
    [endpoint] = stock.plan(lake.coordinator, many).endpoints
    return endpoint.ticket


@pytest.mark.parametrize("token", [None, "another-token"])
def test_every_call_needs_the_token(lake, many, ticket, token, tmp_path):
    options = stock.options(token)
    with stock.connect(lake.coordinator) as client:
        for call in (
            lambda: client.get_flight_info(stock.descriptor(many), options),
            lambda: client.get_schema(stock.descriptor(many), options),
            lambda: client.list_actions(options),
            lambda: stock.act(lake.coordinator, "submit", token, table=str(many), output=f"{tmp_path}/out/"),
            lambda: stock.fetch(lake.coordinator, ticket, token=token),
            lambda: stock.fetch(lake.workers[0], ticket, token=token),
        ):
            # For GetSchema, pyarrow raises a plain OSError.
            with pytest.raises((flight.FlightUnauthenticatedError, OSError), match=r"unauthenticated.*token"):
                call()
    assert not (tmp_path / "out").exists()


def test_a_ticket_is_repeatable_on_any_worker_even_a_later_one(lake, servers, tmp_path):
    table = numbered_table(tmp_path / "t", files=3, rows_per_file=100)
    [endpoint] = stock.plan(lake.coordinator, table).endpoints
    first = stock.fetch(lake.workers[0], endpoint.ticket)
    assert_numbered(first, 300)
    table.remove(table.adds[0])
    for server in (*lake.workers, lake.coordinator, servers.worker(env=stock.SECURED)):
        assert stock.fetch(server, endpoint.ticket).equals(first)


def test_an_altered_ticket_is_refused(lake, ticket):
    real = ticket.ticket
    places = {*range(0, len(real), len(real) // 20), *range(12), *range(len(real) - 4, len(real))}
    flipped = [real[:at] + bytes([real[at] ^ 1]) + real[at + 1 :] for at in places]
    for altered in (*flipped, real[:-1], real[1:], real + b"\0", b"", b"{}"):
        assert_refused(lake.workers[0], flight.Ticket(altered))
        assert_refused(lake.coordinator, flight.Ticket(altered))


def test_a_ticket_signed_with_another_key_is_refused(lake, many, ticket, servers):
    key = ["--ticket-key", "another-key-that-is-long-enough-to-use"]
    worker = servers.worker(*key, env=stock.SECURED)
    coordinator = servers.coordinator(*key, workers=[worker], env=stock.SECURED)
    [forged] = stock.plan(coordinator, many).endpoints
    assert_numbered(stock.fetch(worker, forged.ticket), 4100)
    assert_refused(lake.workers[0], forged.ticket)
    assert_refused(lake.coordinator, forged.ticket)
    assert_refused(worker, ticket)


def test_without_a_token_a_users_servers_share_a_key(many, servers, tmp_path):
    mine, theirs = ({"XDG_STATE_HOME": tmp_path / user} for user in ("mine", "theirs"))
    cluster = servers.cluster(workers=1, env=mine)
    [endpoint] = stock.plan(cluster.coordinator, many, token=None).endpoints
    assert_numbered(stock.fetch(cluster.workers[0], endpoint.ticket, token=None), 4100)
    assert_refused(servers.worker(env=theirs), endpoint.ticket, token=None)
    assert (tmp_path / "mine/deltasplit/ticket-key").stat().st_mode & 0o077 == 0


def test_an_expired_ticket_is_refused(many, servers):
    lake = start_lake(servers, "--ticket-ttl", "1s", workers=1)
    [endpoint] = stock.plan(lake.coordinator, many).endpoints
    expiry = endpoint.expiration_time.value / 1e9
    assert expiry < time.time() + 2
    wait_until(lambda: time.time() > expiry + 0.05, "the ticket to expire")
    assert_refused(lake.workers[0], endpoint.ticket, "expired")
    assert_refused(lake.coordinator, endpoint.ticket, "expired")


def test_allowed_locations_bind_plans_and_tickets(many, ticket, servers, tmp_path):
    worker = servers.worker("--allow", tmp_path, env=stock.SECURED)
    assert_refused(worker, ticket, "allow")
    with pytest.raises(flight.FlightUnauthorizedError, match="allow"):
        stock.plan(servers.coordinator("--allow", tmp_path, workers=[worker], env=stock.SECURED), many)
