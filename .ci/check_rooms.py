"""Checks the workspace's architecture: which crate may use which, cycles of modules, and words kept to one room.

Usage: python .ci/check_rooms.py [ROOT]
"""

import sys
from pathlib import Path

from rooms import cycles, dependencies, words
from rooms.modules import Module, read_modules
from rooms.workspace import read_crates


def find_faults(root: Path) -> list[str]:
    crates = read_crates(root)
    faults = dependencies.check_manifests(crates)
    modules: dict[str, list[Module]] = {}
    for crate in crates:
        modules[crate.room] = []
        for entry in crate.entry_files:
            tree = read_modules(root, entry, faults)
            faults += cycles.check(tree)
            modules[crate.room] += tree
    faults += dependencies.check_no_io(modules.get("common", []))
    faults += words.check_command_line(modules)
    faults += words.check_druid(root, crates)
    return faults


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    if len(sys.argv) > 2 or not (root / "Cargo.toml").is_file():
        print("usage: check_rooms.py [ROOT], where ROOT holds the workspace's Cargo.toml", file=sys.stderr)
        return 2
    faults = find_faults(root.resolve())
    for fault in faults:
        print(fault)
    print(f"faults: {len(faults)}" if faults else "The rooms are in order.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
