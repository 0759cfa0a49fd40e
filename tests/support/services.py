"""Real etcd and MinIO processes on loopback, installed under target/tools when they are not on PATH."""

import base64
import fcntl
import functools
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from pyarrow.fs import S3FileSystem

from support.cli import ROOT
from support.environment import environment
from support.waiting import wait_until

TOOLS = ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target") / "tools"
_CONDA_PACKAGES = {
    "etcd": "etcd",
    "minio": "minio-server",
    "docker-compose": "docker-compose",
    "kustomize": "kustomize",
    "java": "openjdk=17",
    "postgres": "postgresql=17",
    "strace": "strace",
    "actionlint": "actionlint=1.7",
    "cargo-deny": "cargo-deny=0.19",
}
_DEBIAN_PACKAGES = {"etcd": "etcd-server", "docker-compose": "docker-compose", "strace": "strace"}


def unavailable(reason):
    """Skips the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def find(name):
    """The path of a program that `_CONDA_PACKAGES` names, which is installed if need be."""
    path = shutil.which(name) or _install(name)
    if not path:
        unavailable(f"{name} is not on PATH and could not be installed; see {TOOLS / name}.log")
    return Path(path)


def strace():
    """The path of strace, where the system lets it trace."""
    program = find("strace")
    probe = subprocess.run([program, "-o", os.devnull, "true"], capture_output=True, text=True)
    if probe.returncode:
        unavailable(f"strace cannot trace here: {probe.stderr}")
    return program


@functools.cache
def _install(name):
    TOOLS.mkdir(parents=True, exist_ok=True)
    prefix = TOOLS / name
    with open(TOOLS / f"{name}.log", "a") as log:
        # Two test runs may share the folder.
        fcntl.flock(log, fcntl.LOCK_EX)
        if path := _installed(name, prefix):
            return path
        for source in (_from_conda_forge, _from_debian):
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                source(name, prefix, functools.partial(subprocess.run, stdout=log, stderr=log, check=True))
            except (OSError, subprocess.CalledProcessError) as error:
                print(error, file=log, flush=True)
            if path := _installed(name, prefix):
                return path
    return None


def _installed(name, prefix):
    ask = "version" if name == "kustomize" else "--version"
    for path in (prefix / "bin" / name, prefix / "usr/bin" / name):
        with suppress(OSError):
            if subprocess.run([path, ask], capture_output=True).returncode == 0:
                return path
    return None


def _from_conda_forge(name, prefix, call):
    channel = ["--override-channels", "-c", "conda-forge"]
    call(["micromamba", "create", "-qy", "-r", TOOLS / "mamba", "-p", prefix, *channel, _CONDA_PACKAGES[name]])


def _from_debian(name, prefix, call):
    # Unpacked, because installing would need root and start a system service.
    if name in _DEBIAN_PACKAGES:
        with tempfile.TemporaryDirectory() as folder:
            call(["apt-get", "download", _DEBIAN_PACKAGES[name]], cwd=folder)
            call(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), prefix])


_ports_given = set()


def free_port():
    """A port below the range that port 0 draws from, so that it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class _Service:
    """A process that keeps its port and data across `kill` and `start`. A `with` block starts and kills it."""

    def __init__(self, folder, health_url, tls=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / "log"
        self.process = None
        self._health_url = health_url
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def _launch(self, command, env=None):
        inherited = {name: None for name in os.environ if name.startswith(("ETCD_", "MINIO_"))}
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment(inherited | (env or {}))
            )
        try:
            wait_until(self._healthy, f"{command[0]} to answer")
        except BaseException:
            self.kill()
            raise

    def _healthy(self):
        assert self.process.poll() is None, self.log_path.read_text(errors="replace")
        with suppress(OSError), self._opener.open(self._health_url, timeout=5):
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()


class Etcd(_Service):
    """One member at `url`. To serve TLS, give etcd's own flags for it and an SSLContext that can connect."""

    def __init__(self, folder, *flags, tls=None):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        super().__init__(folder, f"{self.url}/health", tls)
        peer = f"http://127.0.0.1:{free_port()}"
        self._command = [
            find("etcd"),
            f"--data-dir={self.folder / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            *flags,
        ]

    def start(self):
        self._launch(self._command)

    def call(self, method, **request):
        """Calls the JSON gateway, as in `call("auth/user/add", name="a", password="b")`."""
        with self._opener.open(f"{self.url}/v3/{method}", json.dumps(request).encode(), timeout=60) as reply:
            return json.load(reply)

    def put(self, values):
        """Stores bytes by their keys, which are text."""
        text = lambda data: base64.b64encode(data).decode()  # noqa: E731
        puts = [{"request_put": {"key": text(key.encode()), "value": text(value)}} for key, value in values.items()]
        for start in range(0, len(puts), 128):
            self.call("kv/txn", success=puts[start : start + 128])

    def contents(self):
        """Every key and its value, as bytes."""
        everything = base64.b64encode(b"\0").decode()
        pairs = self.call("kv/range", key=everything, range_end=everything).get("kvs", [])
        return {base64.b64decode(pair["key"]): base64.b64decode(pair.get("value", "")) for pair in pairs}


class Minio(_Service):
    """An S3 server at `url`, which takes the dummy keys of the tests' environment."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(folder, f"{self.url}/minio/health/cluster")
        self.access_key = environment()["AWS_ACCESS_KEY_ID"]
        self.secret_key = environment()["AWS_SECRET_ACCESS_KEY"]
        self._program = find("minio")

    @property
    def env(self):
        """The variables that point a child process here."""
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ALLOW_HTTP": "true"}

    def start(self):
        self._launch(
            [self._program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder / "data"],
            {
                "HOME": self.folder,
                "MINIO_ROOT_USER": self.access_key,
                "MINIO_ROOT_PASSWORD": self.secret_key,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
            },
        )

    def filesystem(self):
        """An independent client, whose paths are BUCKET/KEY."""
        return S3FileSystem(
            access_key=self.access_key,
            secret_key=self.secret_key,
            region="us-east-1",
            endpoint_override=self.url,
            allow_bucket_creation=True,
        )

    def make_bucket(self, name):
        """Returns the bucket's URL."""
        self.filesystem().create_dir(name)
        return f"s3://{name}"
