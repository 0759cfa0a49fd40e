"""A MinIO server on loopback. It is taken from PATH, or installed where the tests install it."""

import http.client
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from speed.environment import ACCESS_KEY, ENVIRONMENT, SECRET_KEY, TARGET
from speed.process import RunFailed


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Yields the port. Objects stay in `folder` for the next run."""
    folder.mkdir(exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [_program(), "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder / "data")]
    env = ENVIRONMENT | {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
        # Read from the page cache, as the local workloads do.
        "MINIO_API_ODIRECT": "off",
    }
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, env=env) as server:
        try:
            deadline = time.monotonic() + 60
            while not _healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunFailed(f"MinIO did not start; see {folder / 'log'}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _program() -> str:
    prefix = TARGET / "tools" / "minio"
    if found := shutil.which("minio") or shutil.which(prefix / "bin" / "minio"):
        return str(found)
    if not shutil.which("micromamba"):
        raise RunFailed("put minio on PATH, or micromamba to install it with")
    channel = ["--override-channels", "-c", "conda-forge"]
    subprocess.run(["micromamba", "create", "-qy", "-p", str(prefix), *channel, "minio-server"], check=True)
    return str(prefix / "bin" / "minio")


def _healthy(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False
