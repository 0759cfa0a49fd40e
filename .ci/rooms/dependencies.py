"""Which room may use which, and that `common` performs no I/O."""

from fnmatch import fnmatch

from rooms.modules import Module
from rooms.workspace import Crate

# A room may use those that it names, and whatever they may use.
MAY_USE = {
    "cli": ["*"],
    "client": ["coordinator", "worker", "libs/*"],
    "coordinator": ["libs/*"],
    "worker": ["libs/*"],
    "libs/sinks": ["libs/delta", "libs/aggregate"],
    "libs/sql": ["libs/delta", "libs/aggregate"],
    "libs/druid": ["libs/aggregate"],
    "libs/delta": ["libs/formats"],
    "libs/catalog": ["libs/storage"],
    "libs/aggregate": ["libs/storage"],
    "libs/formats": ["libs/storage"],
    "libs/storage": ["common"],
    "libs/rpc": ["common"],
    "common": ["proto"],
    "proto": ["proto/codegen"],
    "proto/codegen": [],
}
# It may name the errors of tokio, tonic and parquet, to convert them.
_IO_PACKAGES = ["object_store", "reqwest", "etcd-client", "aws-*", "tokio-*"]
_IO_MODULES = [("std", "fs"), ("std", "net"), ("tokio", "fs"), ("tokio", "net"), ("tonic", "transport")]


def allowed_rooms(room: str) -> set[str]:
    named = {other for other in MAY_USE for pattern in MAY_USE[room] if other != room and fnmatch(other, pattern)}
    return named.union(*map(allowed_rooms, named))


def check_manifests(crates: list[Crate]) -> list[str]:
    rooms = {crate.package: crate.room for crate in crates}
    faults = []
    for crate in crates:
        if crate.room not in MAY_USE:
            faults.append(f"{crate.manifest}: {crate.room} is not a room; give it a row in .ci/rooms/dependencies.py")
            continue
        allowed = allowed_rooms(crate.room)
        for package in crate.dependencies:
            if package in rooms and rooms[package] not in allowed | {crate.room}:
                choices = ", ".join(sorted(allowed)) or "no other room"
                faults.append(f"{crate.manifest}: {crate.room} may not use {rooms[package]}; it may use {choices}")
            if crate.room == "common" and any(fnmatch(package, pattern) for pattern in _IO_PACKAGES):
                faults.append(f"{crate.manifest}: common performs no I/O, so it may not use {package}")
    return faults


def check_no_io(modules: list[Module]) -> list[str]:
    return [
        f"{module.file}:{mention.line}: common performs no I/O, so it may not use {'::'.join(mention.path)}"
        for module in modules
        for mention in module.mentions
        if mention.path[:2] in _IO_MODULES
    ]
