"""kill -9 at random moments, while new commits keep landing: the copy ends up equal to its source."""

import random
import time

import pytest

from client.incremental.copies import Copy, last_entry, show
from client.incremental.rows import applied, bag
from client.incremental.tables import append, id_table, rewrite
from support.cli import start
from support.fleet import ROWS, SPLITTING, half_way
from support.waiting import wait_until

pytest_plugins = ["support.fleet"]

KILLS_IN_A_BATCH = 8
MOST_RUNS = 200


class Source:
    """A table that gains files, is compacted and, if `updates`, has rows rewritten."""

    def __init__(self, path, chance, updates):
        self.table = id_table(path)
        self._chance, self._updates = chance, updates
        self._live, self._next_id = [], 0
        self._append(6)

    def ids(self):
        return sorted(number for _, ids in self._live for number in ids)

    def move_on(self):
        self._append(self._chance.randint(1, 3))
        if self._chance.random() < 0.5:
            self._chance.shuffle(self._live)
            old, self._live = self._live[:2], self._live[2:]
            ids = [number for _, ids in old for number in ids]
            update = self._updates and self._chance.random() < 0.7
            ids = [*ids[2:], *self._new_ids(1)] if update else ids
            self._live.append((self.table.write({"id": ids}), ids))
            rewrite(self.table, [add for add, _ in old], [self._live[-1][0]], data_change=update)

    def _new_ids(self, count):
        self._next_id += count
        return list(range(self._next_id - count, self._next_id))

    def _append(self, count):
        files = [self._new_ids(self._chance.randint(2, 50)) for _ in range(count)]
        append(self.table, *files)
        self._live += zip(self.table.adds[-count:], files, strict=True)


def kill_one_run(copy, chance, seconds):
    """Returns whether the kill left a batch unfinished, and the exit status. A whole run takes about `seconds`."""
    entry = last_entry(copy.state)
    with start(*copy.command()) as client:
        # Most kills wait for the run to touch its state, so that they are not spent on its start.
        if chance.random() < 0.8:
            while client.process.poll() is None and last_entry(copy.state) == entry:
                time.sleep(0.001)
        time.sleep(chance.uniform(0, seconds))
        client.process.kill()
        result = client.finish(code=None)
    assert result.code in (0, -9), result.stderr
    return result.code == -9 and last_entry(copy.state) != entry and bool(show(copy.state)["pending"]), result.code


def copy_under_fire(copy, source, chance):
    seconds, struck = 0.05, 0
    for _ in range(MOST_RUNS):
        pending, code = kill_one_run(copy, chance, seconds)
        struck += pending
        if struck == KILLS_IN_A_BATCH:
            break
        # The window settles where some runs finish, so that kills reach every step on any machine.
        seconds *= 0.6 if code == 0 else 1.25
        source.move_on()
    assert struck == KILLS_IN_A_BATCH
    source.move_on()
    copy.run()
    status = copy.status()
    assert (status["version"], status["pending"], status["partial"]) == (source.table.version, None, None)


@pytest.mark.parametrize("kind", ["folder", "delta"])
@pytest.mark.parametrize("limit", [[], ["--max-files-per-trigger", 2]], ids=["whole", "divided"])
def test_appends(tmp_path, kind, limit):
    chance = random.Random(f"{kind} {limit}")
    source = Source(tmp_path / "t", chance, updates=False)
    copy = Copy(source.table, tmp_path, kind, ["--split-files", 1, *limit])
    copy_under_fire(copy, source, chance)
    assert copy.ids() == source.ids()


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_changes(tmp_path, kind):
    chance = random.Random(kind)
    source = Source(tmp_path / "t", chance, updates=True)
    copy = Copy(source.table, tmp_path, kind, ["--changes", "--max-bytes-per-trigger", "2KB"])
    copy_under_fire(copy, source, chance)
    assert applied(bag([]), copy.rows()) == bag({"id": number} for number in source.ids())


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_the_clients_of_a_cluster(tmp_path, cluster, kind):
    chance = random.Random(kind)
    source = Source(tmp_path / "t", chance, updates=False)
    copy = Copy(source.table, tmp_path, kind, ["--max-files-per-trigger", 3, *cluster.flags])
    copy_under_fire(copy, source, chance)
    assert copy.ids() == source.ids()


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_a_client_and_its_leader_in_the_middle_of_a_batch(fleet, tmp_path, kind):
    fleet.up(coordinators=2)
    gate = fleet.gate
    copy = Copy(gate.url, tmp_path, kind, [*SPLITTING, *fleet.flags])
    gate.hold(half_way)
    with start(*copy.command()) as client:
        wait_until(lambda: len(gate.waiting()) == 2, "both workers to be held")
        assert [job["state"] for job in fleet.jobs().values()] == ["running"]
        client.process.kill()
        client.finish(code=-9)
    fleet.coordinators[0].kill()
    gate.table.append({"id": [ROWS], "text": ["new"]})
    with start(*copy.command()) as client:
        wait_until(lambda: len(gate.waiting()) > 2, "the new leader to take the batch")
        gate.open()
        client.finish()
    assert copy.batches() == [list(range(ROWS)), [ROWS]]
