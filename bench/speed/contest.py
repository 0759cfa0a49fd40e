"""Times deltasplit and its peers on one workload: a checked warm-up each, then rounds in which they take turns."""

import json
import math
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path

from speed import answers, ours, process
from speed.delay import Delay
from speed.environment import module_command
from speed.peers import competes
from speed.process import OutOfTime, RunFailed, Sample, Sink
from speed.settings import Settings
from speed.workloads import Workload

OURS = "deltasplit"


@dataclass
class Result:
    samples: list[Sample] = field(default_factory=list)
    error: str = ""
    stopped_after: float | None = None
    note: str = ""
    files: int = 0  # that the last run of an export wrote

    @property
    def median(self) -> Sample:
        return process.median(self.samples)

    @property
    def wall(self) -> float:
        """For a peer that was stopped, the least that it would have taken."""
        return math.inf if self.error else self.stopped_after or self.median.wall


class Contest:
    """With `patience`, a peer is stopped after that many seconds, or twice our time if that is more."""

    def __init__(
        self, settings: Settings, w: Workload, sink: Sink = Sink.NULL, delay: Delay | None = None, patience: float = 0
    ) -> None:
        self.w = w
        self.results = {name: Result() for name in [OURS, *(peer for peer in settings.peers if competes(peer, w))]}
        self._binary, self._sink, self._delay, self._patience = settings.binary, sink, delay, patience

    @property
    def ours(self) -> Result:
        return self.results[OURS]

    @property
    def fastest_peer(self) -> str | None:
        walls = {name: result.wall for name, result in self.results.items() if name != OURS and not result.error}
        return min(walls, key=walls.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        """Infinite if there is nothing to compare, so that no summary can hide a failure."""
        peer = self.fastest_peer
        return self.ours.wall / self.results[peer].wall if peer else math.inf

    def warm_up(self) -> None:
        known, found = answers.Answers(self.w), {}
        for name, result in self.results.items():
            checksums = None if name == OURS else known.get(name)
            with process.scratch_folder() as scratch:
                sample = self._attempt(name, Sink.NULL if checksums else Sink.FILE, scratch)
                if not sample:
                    continue
                try:
                    found[name] = checksums or answers.of_output(scratch)
                except RunFailed as failure:
                    result.error = f"unreadable output, {failure}"
                    continue
            if name != OURS:
                known.put(name, found[name])
            elif self._patience:
                self._patience = max(self._patience, 2 * sample.wall)
        expected = known.most_common()
        for name, checksums in found.items():
            self._judge(name, checksums, expected)

    def time(self, rounds: int) -> None:
        for _ in range(rounds):
            for name, result in self.results.items():
                if not result.error and not result.stopped_after:
                    with process.scratch_folder() as scratch:
                        if sample := self._attempt(name, self._sink, scratch):
                            result.samples.append(sample)

    def _judge(self, name: str, found: answers.Checksums, expected: answers.Checksums | None) -> None:
        result = self.results[name]
        if expected is None:
            result.note = "UNCHECKED: no peer has answered"
        elif not (wrong := answers.differences(found, expected)):
            result.note = f"{found['rows']:,} rows, checksums agree"
        elif name == OURS or "rows" in wrong:
            result.error = f"differs from the peers in {', '.join(wrong[:6])}"
        else:
            # It did the work, so it still competes. Leaving it out could only flatter us.
            result.note = f"differs from the other peers in {', '.join(wrong[:6])}"

    def _attempt(self, name: str, sink: Sink, scratch: Path) -> Sample | None:
        (scratch / "workload").write_bytes(pickle.dumps(self.w))
        if self._delay:
            self._delay.reset()
        try:
            sample = self._run(name, sink, scratch)
        except OutOfTime:
            self.results[name].stopped_after = self._patience
            return None
        except RunFailed as failure:
            self.results[name].error = str(failure)
            return None
        self.results[name].files = len(process.output_files(scratch))
        if self._delay:
            return replace(sample, requests=self._delay.requests, fetched_bytes=self._delay.fetched_bytes)
        return sample

    def _run(self, name: str, sink: Sink, scratch: Path) -> Sample:
        if name == OURS:
            return process.run(ours.command(self._binary, self.w, scratch), sink, scratch)
        whole = process.run(module_command("peers", name, scratch, self._patience), sink, scratch)
        if sink is Sink.STALLED:
            return whole
        wall, cpu = json.loads((scratch / "times.json").read_text())
        return replace(whole, wall=wall, cpu=cpu)
