"""Reads the workspace's manifests."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Table = dict[str, Any]


@dataclass
class Crate:
    room: str
    """The crate's folder, such as "libs/delta". The root package's is "cli"."""
    package: str
    manifest: str
    dependencies: list[str]
    """The names of packages, whether the crate, its tests or its build script needs them."""
    entry_files: list[Path]


def read_crates(root: Path) -> list[Crate]:
    top = _read_manifest(root)
    workspace = top.get("workspace", {})
    folders = [root] if "package" in top else []
    folders += [folder for pattern in workspace.get("members", []) for folder in sorted(root.glob(pattern))]
    crates: dict[Path, Crate] = {}
    while folders:
        folder = folders.pop(0).resolve()
        if folder in crates or not folder.is_relative_to(root) or not (folder / "Cargo.toml").is_file():
            continue
        manifest = _read_manifest(folder)
        packages = set()
        for name, entry in _dependencies(manifest):
            base = folder
            if entry.get("workspace"):
                base, entry = root, _as_table(workspace.get("dependencies", {}).get(name))
            packages.add(entry.get("package", name))
            # Cargo makes a member of every path dependency, whether it is listed or not.
            if "path" in entry:
                folders.append(base / entry["path"])
        crates[folder] = Crate(
            room="cli" if folder == root else folder.relative_to(root).as_posix(),
            package=manifest["package"]["name"],
            manifest=(folder / "Cargo.toml").relative_to(root).as_posix(),
            dependencies=sorted(packages),
            entry_files=_entry_files(folder, manifest),
        )
    return list(crates.values())


def _read_manifest(folder: Path) -> Table:
    return tomllib.loads((folder / "Cargo.toml").read_text(encoding="utf-8"))


def _as_table(entry: object) -> Table:
    return entry if isinstance(entry, dict) else {}


def _dependencies(manifest: Table) -> Iterator[tuple[str, Table]]:
    for section in (manifest, *manifest.get("target", {}).values()):
        for kind in ("dependencies", "dev-dependencies", "build-dependencies"):
            for name, entry in section.get(kind, {}).items():
                yield name, _as_table(entry)


def _entry_files(folder: Path, manifest: Table) -> list[Path]:
    declared = [target["path"] for target in (manifest.get("lib", {}), *manifest.get("bin", [])) if "path" in target]
    return sorted(
        path for path in {folder / name for name in (*declared, "src/lib.rs", "src/main.rs")} if path.is_file()
    )
