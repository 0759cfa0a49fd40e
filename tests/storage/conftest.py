"""A bucket in each cloud, and an environment from which no real cloud can be reached."""

import random

import pyarrow as pa
import pytest

from support.delta import Table, numbered_table
from support.stores.azure import Azure
from support.stores.gcs import Gcs
from support.stores.web import WebServer, error


class Fence(WebServer):
    def handle(self, request):
        return error(403, "NotLoopback")


@pytest.fixture
def env(tmp_path):
    """No credentials at all. A client that looks beyond loopback meets a local proxy, and fails the test."""
    with Fence() as fence:
        proxies = {"HTTP_PROXY": fence.url, "HTTPS_PROXY": fence.url, "NO_PROXY": "127.0.0.1", "no_proxy": None}
        keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "GOOGLE_SERVICE_ACCOUNT_KEY"]
        metadata = {
            "GCE_METADATA_HOST": fence.url.removeprefix("http://"),
            "GCE_METADATA_IP": fence.url.removeprefix("http://"),
            "IDENTITY_ENDPOINT": fence.url,
        }
        yield dict.fromkeys(keys) | proxies | metadata | {"HOME": tmp_path}
    assert [request.target for request in fence.requests] == []


@pytest.fixture
def gcs():
    with Gcs() as server:
        yield server


@pytest.fixture
def azure():
    with Azure() as server:
        yield server


@pytest.fixture(params=["s3", "gcs", "azure"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    return numbered_table(tmp_path_factory.mktemp("small") / "t", files=4, rows_per_file=50)


@pytest.fixture(scope="package")
def large(tmp_path_factory):
    """One row group of 20 MiB that does not compress: several blocks to read, and several parts to upload."""
    rows, noise = 5120, random.Random(1)
    table = Table(tmp_path_factory.mktemp("large") / "t", {"id": pa.int64(), "noise": pa.binary()})
    data = {"id": range(rows), "noise": [noise.randbytes(4096) for _ in range(rows)]}
    table.append(data, statistics=None, use_dictionary=False, write_batch_size=64)
    return table
