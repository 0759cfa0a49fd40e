"""A stand-in for Azure's Blob service, which also serves Data Lake Storage Gen2 accounts."""

import base64
import email
import hmac
import re
from http import HTTPStatus
from urllib.parse import unquote, urlencode, urlsplit
from xml.etree import ElementTree

from support.stores.memory import MemoryStore
from support.stores.web import Reply, Request, error, xml

ACCOUNT = "dummyaccount"
CONTAINER = "lake"
_SIGNED_HEADERS = [
    *("Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date"),
    *("If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range"),
]
_PERMISSIONS = {"GET": "r", "HEAD": "r", "PUT": "w", "POST": "d", "DELETE": "d"}


class Azure(MemoryStore):
    root = f"az://{CONTAINER}"
    secret = base64.b64encode(b"azure-dummy-account-key!").decode()
    wrong_secret = base64.b64encode(b"azure-wrong-account-key!").decode()

    def __init__(self):
        super().__init__()
        self._blocks = {}

    def options(self, endpoint=None, secret=None):
        return self.location(endpoint) | {"azure_storage_account_key": secret or self.secret}

    def location(self, endpoint=None):
        return {"azure_storage_account_name": ACCOUNT, "azure_storage_endpoint": endpoint or self.endpoint}

    def sas(self, permissions):
        """A service SAS for the container."""
        fields = {"sv": "2022-11-02", "sr": "c", "sp": permissions, "se": "2999-01-01T00:00:00Z"}
        return urlencode(fields | {"sig": self._sas_signature(fields)})

    def serve(self, request):
        if not self._admits(request):
            return error(403, "AuthenticationFailed")
        container, _, key = request.path[1:].partition("/")
        if container != CONTAINER:
            return error(404, "ContainerNotFound")
        if request.query.get("comp") == "list":
            return self._list(request.query)
        if request.query.get("comp") == "batch":
            return self._batch(request)
        if request.method == "PUT":
            return self._write(request, key)
        if key not in self.blobs:
            return error(404, "BlobNotFound")
        if request.method == "DELETE":
            del self.blobs[key]
            return Reply(202)
        if request.headers.get("Range", "").startswith("bytes=-"):
            return error(400, "InvalidHeaderValue")
        return self.read(request, self.blobs[key])

    def _admits(self, request):
        query = request.query
        if "sig" in query:
            needed = "l" if query.get("comp") == "list" else _PERMISSIONS[request.method]
            return query["sig"] == self._sas_signature(query) and needed in query["sp"]
        if request.bearer:
            return request.bearer in self.bearer_tokens
        return request.headers["Authorization"] == f"SharedKey {ACCOUNT}:{self._shared_key_signature(request)}"

    def _sign(self, lines):
        return base64.b64encode(
            hmac.digest(base64.b64decode(self.secret), "\n".join(lines).encode(), "sha256")
        ).decode()

    def _sas_signature(self, fields):
        resource = f"/blob/{ACCOUNT}/{CONTAINER}"
        return self._sign([fields["sp"], "", fields["se"], resource, "", "", "", fields["sv"], fields["sr"], *[""] * 7])

    def _shared_key_signature(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        if headers.get("content-length") == "0":
            del headers["content-length"]
        if "x-ms-date" in headers:
            headers.pop("date", None)
        return self._sign(
            [
                request.method,
                *(headers.get(name.lower(), "") for name in _SIGNED_HEADERS),
                *(f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")),
                f"/{ACCOUNT}{request.raw_path}",
                *sorted(f"{name.lower()}:{value}" for name, value in request.query.items()),
            ]
        )

    def _list(self, query):
        entries, following = self.page(query, query.get("marker") or query.get("startFrom", ""))
        blobs = [("Blob", {"Name": name, "Properties": _properties(blob)}) for name, blob in entries if blob]
        folders = [("BlobPrefix", {"Name": name}) for name, blob in entries if not blob]
        return Reply(200, xml("EnumerationResults", {"Blobs": blobs + folders, "NextMarker": following or ""}))

    def _write(self, request, key):
        step = request.query.get("comp")
        if step == "block":
            self._blocks.setdefault(key, {})[request.query["blockid"]] = request.body
            return Reply(201)
        if request.headers["If-None-Match"] == "*" and key in self.blobs:
            return error(409, "BlobAlreadyExists")
        content = request.body
        if step == "blocklist":
            uploaded = self._blocks.pop(key, {})
            named = [block.text for block in ElementTree.fromstring(request.body)]
            if not uploaded.keys() >= set(named):
                return error(400, "InvalidBlockList")
            content = b"".join(uploaded[block] for block in named)
        elif source := request.headers["x-ms-copy-source"]:
            original = self.blobs.get(unquote(urlsplit(source).path).removeprefix(f"/{CONTAINER}/"))
            if not original:
                return error(404, "CannotVerifyCopySource")
            return Reply(202, headers=self.put(key, original.content).headers | {"x-ms-copy-status": "success"})
        return Reply(201, headers=self.put(key, content).headers)

    def _batch(self, request):
        body = ""
        parts = re.findall(
            r"Content-ID: (\d+).*?\r\n\r\nDELETE (\S+) HTTP/1.1\r\n(.*?)\r\n\r\n", request.body.decode(), re.S
        )
        for number, target, headers in parts:
            status = HTTPStatus(self.serve(Request("DELETE", target, email.message_from_string(headers), b"")).status)
            body += f"--batchresponse\r\nContent-Type: application/http\r\nContent-ID: {number}\r\n\r\n"
            body += f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\n\r\n"
        headers = {"Content-Type": "multipart/mixed; boundary=batchresponse"}
        return Reply(202, f"{body}--batchresponse--\r\n".encode(), headers)


def _properties(blob):
    return {
        "Last-Modified": blob.headers["Last-Modified"],
        "Etag": blob.headers["ETag"],
        "Content-Length": len(blob.content),
        "Content-Type": "application/octet-stream",
    }
