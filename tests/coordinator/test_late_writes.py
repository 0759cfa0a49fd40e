"""Writes to etcd that are slow, or that land after later ones."""

import socket
from contextlib import suppress

from interop.proxy import Proxy
from support.cli import run
from support.delta import numbered_table
from support.folders import assert_same_rows, folder_rows, table_rows
from support.probes import DATA, PREFACE, frame, frames, grpc_answers
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

KEY = b"/deltasplit/jobs/late/record"
# A status begins with its id and its state.
SUCCEEDED = b"\x0a\x04late\x10\x02"


class Delay(Proxy):
    """Keeps back the first request that holds `marker`, so that its call times out. Other calls go on."""

    def __init__(self, etcd, marker):
        super().__init__(etcd)
        self.marker, self.request = marker, None

    def _copy(self, source, sink, replies):
        if replies:
            return super()._copy(source, sink, replies)
        held = None
        with suppress(OSError), source.makefile("rb") as requests:
            sink.sendall(requests.read(len(PREFACE)))
            for kind, flags, stream, payload in frames(requests):
                if kind == DATA and self.marker in payload and not self.request:
                    # Five bytes precede a gRPC message.
                    held, self.request = stream, payload[5:]
                if (kind, stream) != (DATA, held):
                    sink.sendall(frame(kind, flags, stream, payload))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def test_a_late_write_does_not_queue_a_finished_job_again(etcd, servers, tmp_path):
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=10)
    servers.worker("--etcd", etcd.url)

    def status(coordinator):
        return run("jobs", "status", "late", "--json", "--coordinator", coordinator.url).json()

    with Delay(etcd, KEY) as delay:
        # A new term would refuse the write for another reason.
        leader = servers.coordinator("--etcd", delay.url, "--lease-ttl", "1h")
        run("submit", table, "--job-id", "late", "--output", f"{tmp_path}/out/", "--coordinator", leader.url)
        leader.wait_for_event("cannot save the jobs; retrying")
        wait_until(lambda: SUCCEEDED in etcd.contents()[KEY], "the last record to be saved")
        finished, record = status(leader), etcd.contents()[KEY]

        assert SUCCEEDED not in delay.request
        assert grpc_answers(etcd, "/etcdserverpb.KV/Txn", request=delay.request)
        assert etcd.contents()[KEY] == record
        assert not leader.events("stepping down")
        leader.terminate()
        leader.wait()

    assert status(servers.coordinator("--etcd", etcd.url)) == finished
    assert_same_rows(folder_rows(tmp_path / "out"), table_rows(table))


def test_success_is_announced_only_once_etcd_has_it(etcd, servers, tmp_path):
    """Or the next leader would write the output again, after its consumer had taken it away."""
    table = numbered_table(tmp_path / "t", files=2, rows_per_file=10)
    servers.worker("--etcd", etcd.url)
    with Delay(etcd, SUCCEEDED) as delay:
        leader = servers.coordinator("--etcd", delay.url, "--lease-ttl", "1h")
        run("submit", table, "--job-id", "late", "--output", f"{tmp_path}/out/", "--coordinator", leader.url)
        assert SUCCEEDED in etcd.contents()[KEY]
        assert delay.request
        assert "nothing to retry" in run("jobs", "retry", "late", "--coordinator", leader.url).stderr
