"""Flight as a user of plain pyarrow writes it, with nothing from our package."""

import json

import pyarrow as pa
from pyarrow import flight

TOKEN = "a-token-for-the-tests"
SECURED = {"DELTASPLIT_TOKEN": TOKEN}


def connect(where, *settings):
    """`where` is a server, or a location that an endpoint names."""
    uri = where.uri if isinstance(where, flight.Location) else f"grpc://{where.address}"
    return flight.connect(uri, generic_options=[("grpc.enable_http_proxy", 0), *settings])


def options(token=TOKEN, cursor=None):
    headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
    return flight.FlightCallOptions(headers=headers + ([(b"deltasplit-cursor", cursor)] if cursor else []))


def descriptor(table, **command):
    return flight.FlightDescriptor.for_command(json.dumps({"table": str(table), **command}))


def plan(coordinator, table, token=TOKEN, **command):
    with connect(coordinator) as client:
        return client.get_flight_info(descriptor(table, **command), options(token))


def fetch(where, ticket, **call):
    with connect(where) as client:
        return client.do_get(ticket, options(**call)).read_all()


def chunks(where, ticket, **call):
    """Each batch with the cursor after it."""
    with connect(where) as client:
        return [(chunk.data, chunk.app_metadata.to_pybytes()) for chunk in client.do_get(ticket, options(**call))]


def fetch_all(coordinator, info):
    """Reads each endpoint from its first location."""
    parts = [fetch([*endpoint.locations, coordinator][0], endpoint.ticket) for endpoint in info.endpoints]
    assert all(part.schema == info.schema for part in parts)
    return pa.concat_tables(parts)


def act(coordinator, action, token=TOKEN, **body):
    with connect(coordinator) as client:
        [result] = client.do_action(flight.Action(action, json.dumps(body).encode()), options(token))
    return json.loads(result.body.to_pybytes())
