"""How the parts of a remote checkpoint are fetched, for a scan that filters on partitions."""

from threading import Barrier

import pyarrow as pa
import pytest

from support.checkpoints import write_checkpoint
from support.cli import ids, run
from support.delta import Table
from support.stores.bucket import flags
from support.stores.gcs import Gcs
from support.stores.web import error

MIB = 1 << 20
MULTI_PART, SIDECARS = "multi-part", "v2 json with sidecars"
# The parts of a multi-part checkpoint are searched for the metadata before they are for files.
PASSES = {MULTI_PART: 2, SIDECARS: 1}
ODD_IDS = list(range(1, 12, 2))


class Lake(Gcs):
    """Holds a table whose checkpoint is in `parts`, and lists the `vanished` ones but does not serve them."""

    def __init__(self, folder, layout):
        super().__init__()
        features = ["v2Checkpoint"] if layout == SIDECARS else []
        table = Table(folder / "t", {"id": pa.int64(), "odd": pa.int32()}, partition_by=["odd"], features=features)
        table.add(*(table.write({"id": [n]}, partition={"odd": n % 2}) for n in range(12)))
        write_checkpoint(table, layout)
        table.commit_path(0).unlink()
        self.scan = [self.upload(table), "--where", "odd = 1", *flags("--storage-option", self.options())]
        self.parts = sorted(key for key in self.blobs if "/_delta_log/" in key and key.endswith(".parquet"))
        # The kernel reads the first part's footer by itself, for the schema.
        self.later_parts = self.parts[1:]
        self.barrier, self.vanished = None, []

    def handle(self, request):
        if key_of(request) in self.vanished:
            return error(404, "NoSuchKey")
        if self.barrier and key_of(request) in self.later_parts:
            self.barrier.wait()
        return super().handle(request)

    def inflate(self, part, size):
        """Puts a hole between the rows and the footer."""
        content = self.blobs[part].content
        footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
        self.put(part, content.removesuffix(footer).ljust(size - len(footer), b"\0") + footer)

    def lengths_asked(self, part):
        ranges = [request.headers["Range"] for request in self.requests if key_of(request) == part]
        return [int(last) + 1 - int(first) for first, last in (r.removeprefix("bytes=").split("-") for r in ranges)]


def key_of(request):
    return request.path.removeprefix("/lake/")


@pytest.mark.parametrize("layout", PASSES)
def test_small_parts_are_asked_for_together_and_whole(tmp_path, env, layout):
    with Lake(tmp_path, layout) as lake:
        # None is answered until all have been asked for.
        lake.barrier = Barrier(len(lake.later_parts), timeout=60)
        assert ids(*lake.scan, env=env) == ODD_IDS
    assert len(lake.later_parts) > 1
    for part in lake.later_parts:
        assert lake.lengths_asked(part) == [len(lake.blobs[part].content)] * PASSES[layout]


def test_a_part_above_one_mib_is_read_in_pieces(tmp_path, env):
    with Lake(tmp_path, MULTI_PART) as lake:
        edge, past, with_metadata = lake.later_parts
        for part, size in {edge: MIB, past: MIB + 1, with_metadata: 2 * MIB}.items():
            lake.inflate(part, size)
        assert ids(*lake.scan, env=env) == ODD_IDS
    assert lake.lengths_asked(edge) == [MIB] * PASSES[MULTI_PART]
    for part in (past, with_metadata):
        assert 0 < sum(lake.lengths_asked(part)) < MIB / 4


@pytest.mark.parametrize("layout", PASSES)
def test_a_part_that_is_gone_when_it_is_fetched_is_named(tmp_path, env, layout):
    with Lake(tmp_path, layout) as lake:
        lake.vanished = [lake.parts[2]]
        result = run("scan", *lake.scan, env=env, code=1)
    assert lake.parts[2] in result.stderr
    assert result.stdout == b""


def test_a_checkpoint_that_lacks_a_part_is_not_used(tmp_path, env):
    with Lake(tmp_path, MULTI_PART) as lake:
        del lake.blobs[lake.parts[2]]
        assert "no complete checkpoint" in run("scan", *lake.scan, env=env, code=1).stderr
