"""The entry points, which choose between a cluster and the local binary."""

import math
import os
import secrets
import time
from collections.abc import Sequence
from typing import Literal, Unpack

from ._binary import Binary
from ._endpoints import PlannedRead
from ._errors import RequestError
from ._flight import Cluster, coordinators
from ._job import Job
from ._options import Location, ReadOptions, absolute, column_names, read_command
from ._scan import Scan

_DEFAULT_THREADS = 8


class Client:
    """Talks to a cluster, or runs the local binary if there is no coordinator.

    `coordinator` is a URL, or several in a list or with commas between them. It, the token and the paths of the PEM
    files default to the `DELTASPLIT_` variables of the same names; `Client([])` is local whatever they say.
    `via="coordinator"` is for clients that cannot reach the workers. A call or a stream that no server answers is
    tried for `reconnect_timeout` seconds.

    A client holds no connection, and threads can share it.
    """

    def __init__(
        self,
        coordinator: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls_ca: Location | None = None,
        tls_cert: Location | None = None,
        tls_key: Location | None = None,
        via: Literal["workers", "coordinator"] = "workers",
        reconnect_timeout: float = 60,
    ) -> None:
        self._via = via
        self._cluster = None
        if urls := coordinators(coordinator):
            self._cluster = Cluster(
                urls,
                token=token,
                tls_ca=tls_ca,
                tls_cert=tls_cert,
                tls_key=tls_key,
                reconnect_timeout=reconnect_timeout,
            )

    def scan(self, table: Location, *, threads: int | None = None, **options: Unpack[ReadOptions]) -> Scan:
        """Plans a read of a path, a URL or a catalog's name, and pins its version.

        `threads` is the number of splits read at once.
        """
        if threads is not None and threads < 1:
            raise RequestError("threads must be at least 1")
        if not (cluster := self._cluster):
            return Binary().scan(read_command(table, options), threads)
        plan = cluster.plan(read_command(for_cluster(table), options) | {"via": self._via})
        at_once = threads or _DEFAULT_THREADS
        return Scan(plan.schema, plan.version, PlannedRead(cluster, plan.endpoints, at_once))

    def submit(
        self,
        table: Location,
        output: Location,
        *,
        format: str | None = None,
        mode: Literal["error", "append", "overwrite"] | None = None,
        partition_by: Sequence[str] | None = None,
        replace_where: str | None = None,
        compression: str | None = None,
        delimiter: str | None = None,
        header: bool = True,
        null_text: str | None = None,
        job_id: str | None = None,
        timeout: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> Job:
        """Starts a job that writes the folder or Delta table `output`, and fails after `timeout` seconds.

        On a cluster the job outlives this process. Without one, it has ended when this returns, and a failure raises.
        """
        writing = {
            "output": absolute(output).removesuffix("/") + "/",
            "format": format,
            "mode": mode,
            "partition_by": column_names("partition_by", partition_by) if partition_by else None,
            "replace_where": replace_where,
            "compression": compression,
            "delimiter": delimiter,
            "header": None if header else False,
            "null_text": null_text,
            "job_id": job_id,
            "timeout_seconds": None if timeout is None else math.ceil(timeout),
        }
        command = {name: value for name, value in writing.items() if value is not None}
        if not self._cluster:
            return Binary().submit(read_command(table, options) | command)
        # With an id, a call that is repeated after a lost reply does not start a second job.
        command.setdefault("job_id", f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}")
        return self.job(self._cluster.act("submit", read_command(for_cluster(table), options) | command)["id"])

    def job(self, id: str) -> Job:
        """A cluster's job, whoever submitted it."""
        if not (cluster := self._cluster):
            raise RequestError("only a cluster keeps jobs; give a coordinator, or set DELTASPLIT_COORDINATOR")
        return Job(id, lambda action: cluster.act(action, {"id": id}))


def scan(table: Location, *, threads: int | None = None, **options: Unpack[ReadOptions]) -> Scan:
    """`Client().scan`: on the cluster that the environment names, or else through the local binary."""
    return Client().scan(table, threads=threads, **options)


def for_cluster(table: Location) -> Location:
    """A coordinator takes a bare word for a catalog's name, so a table in the working directory needs its path."""
    return absolute(table) if os.path.isdir(os.path.join(table, "_delta_log")) else table
