"""A write to etcd that its leader gave up on, and that lands after later ones."""

import socket
from contextlib import suppress

from clients.proxy import Proxy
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
    """Keeps back the first request that names the job's record, so that its call times out. Other calls go on."""

    def __init__(self, etcd):
        super().__init__(etcd)
        self.request = None

    def _copy(self, source, sink, replies):
        if replies:
            return super()._copy(source, sink, replies)
        held = None
        with suppress(OSError), source.makefile("rb") as requests:
            sink.sendall(requests.read(len(PREFACE)))
            for kind, flags, stream, payload in frames(requests):
                if kind == DATA and KEY in payload and not self.request:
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

    with Delay(etcd) as delay:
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
