"""A bucket of its own in a real MinIO."""

import hmac
import http.client
import uuid
from contextlib import closing
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import urlsplit
from xml.etree import ElementTree

from pyarrow.fs import FileSelector

from support.stores.bucket import Bucket


class S3(Bucket):
    wrong_secret = "s3-wrong-secret"

    def __init__(self, minio):
        self.name = f"lake-{uuid.uuid4().hex}"
        self.root = minio.make_bucket(self.name)
        self.endpoint = minio.url
        self.access_key = minio.access_key
        self.secret = minio.secret_key
        self._files = minio.filesystem()

    def options(self, endpoint=None, secret=None):
        return {
            "aws_endpoint_url": endpoint or self.endpoint,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": secret or self.secret,
        }

    def put(self, key, content):
        with self._files.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(content)

    def files(self, folder, skip=()):
        """`skip` is a prefix, or several, of paths to leave out."""
        base = f"{self.name}/{folder}"
        listing = self._files.get_file_info(FileSelector(base, recursive=True, allow_not_found=True))
        paths = [info.path for info in listing if info.is_file and not info.path.startswith(skip, len(base) + 1)]
        return {path[len(base) + 1 :]: self._files.open_input_file(path).read() for path in paths}

    def temporary_credentials(self):
        """AccessKeyId, SecretAccessKey, SessionToken and Expiration, from MinIO's own AssumeRole."""
        body = b"Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600"
        host, now = urlsplit(self.endpoint).netloc, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        scope = f"{now[:8]}/us-east-1/sts/aws4_request"
        canonical = f"POST\n/\n\nhost:{host}\nx-amz-date:{now}\n\nhost;x-amz-date\n{sha256(body).hexdigest()}"
        signature = f"AWS4{self.secret}".encode()
        for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical.encode()).hexdigest()}"]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        fields = f"Credential={self.access_key}/{scope}, SignedHeaders=host;x-amz-date, Signature={signature.hex()}"
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 {fields}",
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Amz-Date": now,
        }
        with closing(http.client.HTTPConnection(host)) as connection:
            connection.request("POST", "/", body, headers)
            reply = connection.getresponse().read()
        credentials = ElementTree.fromstring(reply).find(".//{*}Credentials")
        assert credentials is not None, reply
        return {field.tag.partition("}")[2]: field.text for field in credentials}
