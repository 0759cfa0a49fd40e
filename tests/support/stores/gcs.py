"""A stand-in for Google Cloud Storage's XML API."""

import base64
import json
import time
import uuid
from hashlib import sha256
from urllib.parse import unquote
from xml.etree import ElementTree

from support.stores.memory import MemoryStore
from support.stores.web import Reply, error, xml

BUCKET = "lake"
SMALLEST_PART = 5 << 20


class Gcs(MemoryStore):
    root = f"gs://{BUCKET}"
    secret = "gcs-dummy-bearer"
    wrong_secret = "gcs-wrong-bearer"

    def __init__(self):
        super().__init__()
        self.bearer_tokens.add(self.secret)
        # The modulus of each service account's RSA key, by its address.
        self.service_accounts = {}
        self._uploads = {}

    def options(self, endpoint=None, secret=None):
        return {"google_base_url": endpoint or self.endpoint, "google_bearer_token": secret or self.secret}

    def serve(self, request):
        if request.bearer not in self.bearer_tokens and not self._is_self_signed(request.bearer or ""):
            return error(401, "AuthenticationRequired")
        bucket, _, key = request.path[1:].partition("/")
        if bucket != BUCKET:
            return error(404, "NoSuchBucket")
        if not key:
            return self._list(request.query)
        if "uploads" in request.query or "uploadId" in request.query:
            return self._multipart(request, key)
        if request.method == "PUT":
            return self._write(request, key)
        if key not in self.blobs:
            return error(404, "NoSuchKey")
        if request.method == "DELETE":
            del self.blobs[key]
            return Reply(204)
        return self.read(request, self.blobs[key])

    def _is_self_signed(self, token):
        """Checks an RS256 JSON Web Token."""
        if token.count(".") != 2:
            return False
        _, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in token.split("."))
        claims = json.loads(claims)
        modulus = self.service_accounts.get(claims["iss"])
        if not modulus or claims["exp"] < time.time():
            return False
        padded = pow(int.from_bytes(signature), 65537, modulus).to_bytes(len(signature))
        return padded.startswith(b"\0\1\xff") and padded.endswith(sha256(token.rpartition(".")[0].encode()).digest())

    def _list(self, query):
        assert query["list-type"] == "2"
        after = query["start-after"] + "\0" if "start-after" in query else ""
        entries, following = self.page(query, query.get("continuation-token", after))
        result = [
            (
                "Contents",
                {
                    "Key": name,
                    "Size": len(blob.content),
                    "LastModified": blob.modified.isoformat(),
                    "ETag": blob.headers["ETag"],
                },
            )
            for name, blob in entries
            if blob
        ]
        result += [("CommonPrefixes", {"Prefix": name}) for name, blob in entries if not blob]
        result += [("NextContinuationToken", following)] if following else []
        return Reply(200, xml("ListBucketResult", result))

    def _write(self, request, key):
        generation = self.blobs[key].generation if key in self.blobs else 0
        if int(request.headers.get("x-goog-if-generation-match", generation)) != generation:
            return error(412, "PreconditionFailed")
        content = request.body
        if source := request.headers["x-goog-copy-source"]:
            original = self.blobs.get(unquote(source).removeprefix(f"{BUCKET}/"))
            if not original:
                return error(404, "NoSuchKey")
            content = original.content
        return Reply(200, headers=self.put(key, content).headers)

    def _multipart(self, request, key):
        if "uploads" in request.query:
            upload = uuid.uuid4().hex
            self._uploads[key, upload] = {}
            return Reply(200, xml("InitiateMultipartUploadResult", {"UploadId": upload}))
        upload = key, request.query["uploadId"]
        if upload not in self._uploads:
            return error(404, "NoSuchUpload")
        if request.method == "PUT":
            tag = f'"{uuid.uuid4().hex}"'
            self._uploads[upload][request.query["partNumber"], tag] = request.body
            return Reply(200, headers={"ETag": tag})
        uploaded = self._uploads.pop(upload)
        if request.method == "DELETE":
            return Reply(204)
        named = ElementTree.fromstring(request.body)
        parts = [uploaded[part.findtext("PartNumber"), part.findtext("ETag")] for part in named]
        if any(len(part) < SMALLEST_PART for part in parts[:-1]):
            return error(400, "EntityTooSmall")
        blob = self.put(key, b"".join(parts))
        return Reply(200, xml("CompleteMultipartUploadResult", {"ETag": blob.headers["ETag"]}))
