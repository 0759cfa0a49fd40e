"""Cuts the power between any two system calls of a real command, on a model of the disk, and looks at what is left."""

import random
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import pytest

from storage.durability import scenarios, trace
from storage.durability.disk import Disk, read_image, write_image
from support.cli import run

MIXES_AT_EACH_POINT = 3
# Readers look at every image. Running the command again costs more, so only this many of the mixed ones get that.
MIXES_RUN_AGAIN = 8


@dataclass
class Cut:
    when: str
    image: dict
    mixed: bool
    reported: bool


class Recording:
    """One traced run of a scenario, and the distinct images that a power cut during or after it can leave."""

    def __init__(self, make_scenario, source, folder, flags=(), env=None):
        folder = folder.resolve()
        self.root, reports = folder / "disk", folder / "reports"
        self.root.mkdir()
        reports.mkdir()
        self.scenario = make_scenario(source, self.root)
        self.disk = Disk(read_image(self.root))
        report = ["--report", reports / "report.json"] if self.scenario.has_report else []
        events = trace.record([*self.scenario.command, *report, *flags], folder, env)
        self.call_names = {call.name for _, call in events}
        self.result = read_image(self.root)
        assert self.scenario.read() == self.scenario.new

        self._cuts, self._random = {}, random.Random(0)
        replay, reported = trace.Replay(self.disk, self.root, folder), False
        for moment, call in events:
            replay.apply(moment, call)
            reported |= trace.writes_under(call, reports)
            if moment == "end":
                self._cut(f"after {call}", reported)
        self._cut("after the exit", reported=True)
        assert reported == self.scenario.has_report
        assert self.disk.live() == self.result, "the command wrote through a call that is not replayed"

    def _cut(self, when, reported):
        images = [
            ("only what was flushed", self.disk.only_flushed()),
            ("all names, and the flushed data", self.disk.names_without_data()),
            *(("a mix", self.disk.mixed(self._random)) for _ in range(MIXES_AT_EACH_POINT)),
        ]
        for way, image in images:
            cut = Cut(f"{when}, keeping {way}", image, way == "a mix", reported)
            known = self._cuts.setdefault(frozenset(image.items()), cut)
            known.mixed &= cut.mixed
            if reported and not known.reported:
                known.when, known.reported = cut.when, True

    def problems(self):
        """Yields a description of each cut that breaks a promise."""
        cuts = list(self._cuts.values())
        checks = [(self._read, cut) for cut in cuts] + [(self._run_again, cut) for cut in _worth_running_again(cuts)]
        for check, cut in checks:
            write_image(self.root, cut.image)
            try:
                check(cut)
            except Exception as error:
                # Each reader has errors of its own for a damaged file.
                files = [f"  {path}: {len(data)} bytes" for path, data in sorted(cut.image.items()) if data is not None]
                yield "\n".join([f"A power cut {cut.when}, leaves:", *files, f"{type(error).__name__}: {error}"])

    def _read(self, cut):
        found, earlier, new = self.scenario.read(), self.scenario.earlier, self.scenario.new
        if cut.reported:
            assert found == new, "success was reported, and the result is not there"
            assert _published(cut.image) == _published(self.result), "success was reported, and files differ"
        assert found in [*earlier, new], "this is neither the old result nor the new"

    def _run_again(self, _cut):
        may_refuse = self.scenario.refuses_repeat
        result = run(*self.scenario.command, code=None if may_refuse else 0, env={"DELTASPLIT_NO_FSYNC": "true"})
        assert result.code in (0, 2), result.stderr
        assert self.scenario.read() == self.scenario.new, f"running it again gave another result\n{result.stderr}"


def _files(image):
    """The files that are not temporary."""
    return {path: data for path, data in image.items() if data is not None and not re.search(r"(#\d+|\.tmp)$", path)}


def _published(image):
    return {path: data for path, data in _files(image).items() if "_deltasplit" not in path.split("/")}


def _worth_running_again(cuts):
    """Of the cuts that differ only in temporary files and empty folders, takes the one that leaves the most behind."""
    alike = {}
    for cut in cuts:
        alike.setdefault(frozenset(_files(cut.image).items()), []).append(cut)
    plain, mixed = [], []
    for group in alike.values():
        fullest = max(group, key=lambda cut: len(cut.image))
        (mixed if all(cut.mixed for cut in group) else plain).append(fullest)
    return plain + random.Random(0).sample(mixed, min(MIXES_RUN_AGAIN, len(mixed)))


def _name(make_scenario):
    return make_scenario.__name__


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return scenarios.source_table(tmp_path_factory.mktemp("source") / "t")


@pytest.mark.parametrize("scenario", scenarios.ALL, ids=_name)
def test_a_power_cut_leaves_the_old_result_or_the_whole_new_one(scenario, source, tmp_path):
    if problem := next(Recording(scenario, source, tmp_path).problems(), None):
        pytest.fail(problem, pytrace=False)


@pytest.mark.parametrize("scenario", scenarios.ALL, ids=_name)
def test_without_flushes_a_power_cut_does_harm(scenario, source, tmp_path):
    recording = Recording(scenario, source, tmp_path, flags=["--no-fsync"])
    assert not recording.call_names & (trace.FLUSHES | trace.OTHER_FLUSHES)
    assert next(recording.problems(), None)


def test_the_variable_turns_flushes_off_too(source, tmp_path):
    recording = Recording(scenarios.batches_to_table, source, tmp_path, env={"DELTASPLIT_NO_FSYNC": "true"})
    assert not recording.call_names & (trace.FLUSHES | trace.OTHER_FLUSHES)
    assert next(recording.problems(), None)


@pytest.mark.parametrize("scenario", [scenarios.new_folder, scenarios.new_table], ids=_name)
def test_parts_are_not_flushed_by_the_threads_that_write_them(scenario, source, tmp_path):
    recording = Recording(scenario, source, tmp_path)
    parts = [recording.disk.find(path) for path in recording.result if PurePosixPath(path).name.startswith("part-")]
    assert len(parts) >= 2
    for part in parts:
        assert part.writers
        assert part.flushers
        assert not part.writers & part.flushers


def test_a_commit_that_a_rerun_finds_is_flushed_before_it_is_reported(source, tmp_path):
    job = ["scan", source, "--format", "delta", "--output", tmp_path / "out", "--job-id", "once"]
    run(*job, "--no-fsync")
    flushes = [call for _, call in trace.record(job, tmp_path) if call.name in trace.FLUSHES]
    assert str(tmp_path / "out" / "_delta_log") in {str(path) for call in flushes for _, path in call.descriptors}
