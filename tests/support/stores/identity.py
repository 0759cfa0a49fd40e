"""Stand-ins for the services and programs that hand out credentials."""

import json
import shlex
from urllib.parse import parse_qsl

from support.stores.web import Reply, WebServer, error


class Issuer(WebServer):
    """Gives `answer` to a request at `path` whose form, query and headers hold all of `proof`."""

    def __init__(self, path, proof, answer):
        super().__init__()
        self._path, self._proof = path, proof
        self._answer_body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()

    def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        offered = headers | request.query | dict(parse_qsl(request.body.decode()))
        if request.path == self._path and self._proof.items() <= offered.items():
            return Reply(200, self._answer_body)
        return error(403, "AccessDenied")


def program_printing(path, document):
    """Writes an executable that prints JSON."""
    path.write_text(f"#!/bin/sh\nprintf %s {shlex.quote(json.dumps(document))}\n")
    path.chmod(0o755)
    return path
