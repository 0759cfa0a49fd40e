"""A program that makes tables: FOLDER SCALE NAME... Those that rewrite `lineitem` need it to be there."""

import sys
import tempfile
from pathlib import Path

import pyarrow.dataset as ds

from speed.tables import events, held_out, tpch, wide
from speed.tables.delta import Json, first_adds, to_json


def open_lineitem(root: Path) -> tuple[ds.Dataset, list[Json]]:
    adds = first_adds(root)
    return ds.dataset([root / action["add"]["path"] for action in adds]), adds


def make(root: Path, tables: Path, scale: float) -> None:
    if recipe := (wide.RECIPES | held_out.RECIPES).get(root.name):
        recipe.make(root, scale)
    elif root.name == "events":
        events.make(root, scale)
    elif root.name == "lineitem":
        tpch.make_lineitem(root, scale)
        facts = {"scale": scale, "needle": tpch.middle_key(open_lineitem(root)[0]), "bucket": tpch.LOG_REAL_PARTITION}
        (tables / "tables.json").write_text(to_json(facts) + "\n")
    elif root.name == "lineitem_dv":
        tpch.make_dv(root, *open_lineitem(tables / "lineitem"))
    elif root.name == "lineitem_x10":
        tpch.make_lineitem(root, 10 * scale)
    else:
        rewrites = {
            "lineitem_by_month": tpch.make_by_month,
            "one_file": tpch.make_one_file,
            "small_files": tpch.make_small_files,
            "big_log": tpch.make_big_log,
        }
        rewrites[root.name](root, open_lineitem(tables / "lineitem")[0])


def main(tables: Path, scale: float, names: list[str]) -> None:
    tables.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"making {name}", flush=True)
        # Moved into place when whole, so that an interrupted run leaves no half of a table.
        with tempfile.TemporaryDirectory(dir=tables, prefix=".making-") as folder:
            root = Path(folder, name)
            root.mkdir()
            make(root, tables, scale)
            root.rename(tables / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
