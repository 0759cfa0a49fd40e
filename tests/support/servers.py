"""Coordinators and workers as real processes on loopback, which never outlive their test."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.cli import BINARY, command, run
from support.environment import environment
from support.waiting import wait_until


class Server:
    """One process. `address` is HOST:PORT, `url` its gRPC URL, and `http` its HTTP URL or None."""

    def __init__(self, args, log_path, env, cwd, binary=BINARY):
        self.log_path = log_path
        self.address = self.url = self.http = None
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command(*args, binary=binary),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(env),
                cwd=cwd,
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def events(self, message=None):
        """The JSON log lines so far, or those with this message."""
        whole_lines = self.log.split("\n")[:-1]
        events = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [event for event in events if message in (None, event.get("message"))]

    def wait_for_event(self, message):
        def logged():
            running = self.running
            events = self.events(message)
            assert events or running, f"the server exited with {self.process.returncode}:\n{self.log}"
            return events

        return wait_until(logged, f"{message!r} in {self.log_path}")[0]

    def wait_until_listening(self):
        event = self.wait_for_event("listening")
        self.address = event["grpc"]
        self.url = f"http://{self.address}"
        self.http = f"http://{event['http']}" if event.get("http") else None

    @property
    def running(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        """Sends SIGTERM. `wait` gives the exit status."""
        self.process.terminate()

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


@dataclass
class Cluster:
    """A coordinator with a fixed list of workers."""

    coordinator: Server
    workers: list

    @property
    def flags(self):
        return ["--coordinator", self.coordinator.url]

    def load(self):
        """The `workers` report."""
        return run("workers", "--json", *self.flags).json()


class Servers:
    """Starts servers and keeps their logs in a folder. Leaving the `with` block kills them all."""

    def __init__(self, log_folder):
        self.log_folder = Path(log_folder)
        self.log_folder.mkdir(parents=True, exist_ok=True)
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.started:
            server.kill()
        for server in self.started:
            assert "panicked" not in server.log, server.log

    def start(self, role, *args, listen="127.0.0.1:0", http=False, env=None, cwd=None, binary=BINARY):
        flags = ["--listen", listen, "--log-format", "json", *(["--http", "127.0.0.1:0"] if http else [])]
        server = Server([role, *flags, *args], self.log_folder / f"{len(self.started)}-{role}.log", env, cwd, binary)
        self.started.append(server)
        server.wait_until_listening()
        return server

    def worker(self, *args, **options):
        return self.start("worker", *args, **options)

    def coordinator(self, *args, workers=(), **options):
        fixed = ["--workers", ",".join(worker.url for worker in workers)] if workers else []
        return self.start("coordinator", *fixed, *args, **options)

    def cluster(self, workers=2, slots=2, **options):
        """Returns once the coordinator has heard from every worker."""
        members = [self.worker("--slots", slots, **options) for _ in range(workers)]
        cluster = Cluster(self.coordinator(workers=members, **options), members)
        wait_until(lambda: sum(worker["slots"] for worker in cluster.load()) == workers * slots, "the workers")
        return cluster

    def log_tails(self, lines=40):
        return {server.log_path.name: "\n".join(server.log.splitlines()[-lines:]) for server in self.started}


@contextmanager
def dead_url():
    """A URL that refuses connections. The port is held, so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
