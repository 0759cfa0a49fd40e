"""A job that writes a folder or a table."""

import time
from collections.abc import Callable
from typing import Any

from ._errors import Error
from ._wording import for_python

Status = dict[str, Any]


class Job:
    """Made by `Client.submit` and `Client.job`. A status is the object that `deltasplit jobs status --json` prints."""

    def __init__(self, id: str, act: Callable[[str], Status]) -> None:
        self._id = id
        self._act = act

    @property
    def id(self) -> str:
        return self._id

    def status(self) -> Status:
        return self._act("job")

    def cancel(self) -> Status:
        """Stops the job. One that has ended stays as it is."""
        return self._act("cancel")

    def wait(self, timeout: float | None = None) -> Status:
        """Returns the last status once the job has succeeded, and raises `Error` if it failed or was cancelled.

        After `timeout` seconds it raises `TimeoutError`, and the job goes on.
        """
        started = time.monotonic()
        while (status := self.status())["state"] in ("queued", "running"):
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"job {self._id} is still {status['state']} after {timeout} s")
            pause = min(0.02 + waited / 10, 1)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))
        if status["state"] == "cancelled":
            raise Error(f"job {self._id} was cancelled")
        if status["state"] != "succeeded":
            raise Error(f"job {self._id} failed: {for_python(status['error'])}")
        return status

    def __repr__(self) -> str:
        return f"<deltasplit.Job {self._id}>"
