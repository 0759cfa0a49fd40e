"""A client of the task API, and a coordinator that serves it."""

import base64
import json
from urllib.parse import quote

from support.probes import fetch
from support.waiting import wait_until


def serve_tasks(servers, output, *flags, env=None):
    """Starts a worker and a coordinator, and returns the coordinator."""
    worker = servers.worker(*flags, env=env)
    return servers.coordinator("--task-output", output, *flags, workers=[worker], http=True, env=env)


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


class Tasks:
    def __init__(self, coordinator, authorization=None, origin=None):
        self.flags = ["--coordinator", coordinator.url]
        self._url = f"{coordinator.http}/druid/indexer/v1"
        headers = {"Content-Type": "application/json", "Authorization": authorization, "Origin": origin}
        self._headers = {name: value for name, value in headers.items() if value}

    def get(self, route, status=200):
        return self._call("GET", route, None, status)

    def post(self, route, body=b"", status=200):
        return self._call("POST", route, body if isinstance(body, bytes) else json.dumps(body).encode(), status)

    def _call(self, method, route, body, status):
        """Asserts the status, and returns the reply's JSON, or its text if it is not JSON."""
        reply = fetch(self._url + route, self._headers, method, body)
        text = reply.body.decode()
        assert reply.status == status, f"{method} {route}: {reply.status} {text}"
        return json.loads(text) if reply.headers.get_content_type() == "application/json" else text

    def submit(self, spec):
        return self.post("/task", spec)["task"]

    def status(self, task):
        return self.get(f"/task/{quote(task)}/status")["status"]

    def wait(self, task):
        wait_until(lambda: self.status(task)["status"] != "RUNNING", f"{task} to end")
        return self.status(task)

    def ids(self, route):
        return sorted(status["id"] for status in self.get(route))
