"""A stand-in for Unity Catalog's REST API, and a door to MinIO at which the credentials that it lends expire."""

import json
import re
import threading
import time
import uuid

from support.stores.proxy import Proxy
from support.stores.web import Reply, WebServer, error

BASE_PATH = "/api/2.1/unity-catalog/"
HOUR = 3600


def _json(status, body):
    return Reply(status, json.dumps(body).encode(), {"Content-Type": "application/json"})


def _failure(status, code):
    return _json(status, {"error_code": code, "message": code.replace("_", " ").capitalize()})


class Unity(WebServer):
    """`lend()` makes the cloud's part of a credentials reply. `loans` keeps each whole reply."""

    token = "unity-dummy-token"

    def __init__(self):
        super().__init__()
        self.tables = {}
        self.loans = []
        self.life_seconds = HOUR
        self.lend = dict
        self.lending_fails_with = None
        self.lending_error_code = "NO_LOAN"

    @property
    def env(self):
        return {"DELTASPLIT_CATALOG": self.url, "DELTASPLIT_CATALOG_TOKEN": self.token}

    def add(self, full_name, location, **fields):
        catalog, schema, name = full_name.split(".")
        names = {"catalog_name": catalog, "schema_name": schema, "name": name, "table_id": str(uuid.uuid4())}
        kind = {"table_type": "EXTERNAL", "data_source_format": "DELTA", "storage_location": location}
        self.tables[full_name] = {key: value for key, value in (names | kind | fields).items() if value is not None}

    def handle(self, request):
        if request.bearer != self.token:
            return _failure(401, "UNAUTHENTICATED")
        query, tables = request.query, self.tables.values()
        match request.method, request.path.removeprefix(BASE_PATH).split("/"):
            case "GET", ["tables", name]:
                return _json(200, self.tables[name]) if name in self.tables else _failure(404, "TABLE_NOT_FOUND")
            case "POST", ["temporary-table-credentials"]:
                return self._credentials(json.loads(request.body))
            case "GET", ["catalogs"]:
                return self._page("catalogs", _named(table["catalog_name"] for table in tables), query)
            case "GET", ["schemas"]:
                within = [table for table in tables if table["catalog_name"] == query["catalog_name"]]
                return self._page("schemas", _named(table["schema_name"] for table in within), query)
            case "GET", ["tables"]:
                within = [t for t in tables if all(t[key] == query[key] for key in ("catalog_name", "schema_name"))]
                return self._page("tables", within, query)
        return _failure(404, "NOT_FOUND")

    def _page(self, kind, items, query):
        """One item to a page, after a first page that is empty."""
        page = int(query.get("page_token") or 0)
        more = {"next_page_token": str(page + 1)} if page < len(items) else {}
        return _json(200, ({kind: [items[page - 1]]} if page else {}) | more)

    def _credentials(self, body):
        assert body["operation"] == "READ"
        if self.lending_fails_with:
            return _failure(self.lending_fails_with, self.lending_error_code)
        if body["table_id"] not in {table["table_id"] for table in self.tables.values()}:
            return _failure(404, "TABLE_NOT_FOUND")
        loan = self.lend() | {"expiration_time": int((time.time() + self.life_seconds) * 1000)}
        self.loans.append(loan)
        return _json(200, loan)


def _named(names):
    return [{"name": name} for name in sorted(set(names))]


def aws_loan(s3):
    session = s3.temporary_credentials()
    keys = {"access_key_id": "AccessKeyId", "secret_access_key": "SecretAccessKey", "session_token": "SessionToken"}
    return {"aws_temp_credentials": {ours: session[theirs] for ours, theirs in keys.items()}}


class Door(Proxy):
    """MinIO's sessions last at least 15 minutes, so keys in `expired` are turned away here. Lent keys only read."""

    def __init__(self, s3):
        super().__init__(s3.endpoint)
        self.expired = set()
        self.held_path = None
        self.holding, self.opened = threading.Event(), threading.Event()

    def __exit__(self, *_):
        self.opened.set()
        super().__exit__()

    def handle(self, request):
        if key_of(request) in self.expired:
            return error(400, "ExpiredToken")
        if "X-Amz-Security-Token" in request.headers and request.method not in ("GET", "HEAD"):
            return error(403, "AccessDenied")
        if self.held_path and request.path.endswith(self.held_path):
            self.holding.set()
            self.opened.wait()
        return super().handle(request)


def key_of(request):
    return re.search(r"Credential=([^/]+)", request.headers["Authorization"])[1]
