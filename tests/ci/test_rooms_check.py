"""The check of the architecture, on tiny workspaces that each break one rule."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_rooms.py"
CLI = """
#[derive(Subcommand)]
enum Command {
    Worker,
    ReadSplit {
        #[arg(long, short)]
        #[arg(value_name = "N")]
        pub split_size: u64,
        #[arg(long = "where")]
        filter: String,
    },
}
"""
Files = dict[str, str]


def crate(folder: str, manifest: str = "", source: str = "") -> Files:
    name = folder.rpartition("/")[2]
    return {
        f"{folder}/Cargo.toml": f'[package]\nname = "deltasplit-{name}"\n{manifest}',
        f"{folder}/src/lib.rs": source,
    }


def worker(**sources: str) -> Files:
    """A crate of these files, where `a__b` stands for a/b.rs."""
    return crate("worker") | {f"worker/src/{name.replace('__', '/')}.rs": text for name, text in sources.items()}


def faults(root: Path, files: Files) -> str:
    """What the check prints, or nothing if it passes."""
    members = [name.removesuffix("/Cargo.toml") for name in files if name.endswith("/Cargo.toml")]
    manifest = f"""
        package.name = "deltasplit"
        bin = [{{ name = "deltasplit", path = "cli/src/main.rs" }}]
        workspace.members = {members}
        workspace.dependencies.renamed = {{ package = "deltasplit-worker", path = "worker" }}
    """
    for name, text in ({"Cargo.toml": manifest, "cli/src/main.rs": CLI} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    run = subprocess.run([sys.executable, CHECK, root], capture_output=True, text=True)
    assert run.returncode in (0, 1) and not run.stderr, run.stderr
    return run.stdout if run.returncode else ""


def test_a_room_may_use_what_the_rooms_that_it_names_may_use(tmp_path: Path) -> None:
    files = crate("worker", "[dependencies]\ndeltasplit-common = '1'\ndeltasplit-druid = '1'\ntokio = '1'")
    files |= crate("libs/druid", "[dependencies]\ndeltasplit-common = '1'", "struct DruidSpec;") | crate("common")
    assert faults(tmp_path, files) == ""


@pytest.mark.parametrize(
    "manifest",
    [
        "[dependencies]\ndeltasplit-worker = { path = '../worker' }",
        "[dev-dependencies]\ndeltasplit-worker = { path = '../worker' }",
        "[target.'cfg(unix)'.build-dependencies]\nrenamed.workspace = true",
    ],
)
def test_a_forbidden_dependency(tmp_path: Path, manifest: str) -> None:
    assert "coordinator may not use worker" in faults(tmp_path, crate("coordinator", manifest) | crate("worker"))


def test_a_crate_without_a_row(tmp_path: Path) -> None:
    assert "libs/extra is not a room" in faults(tmp_path, crate("libs/extra"))


@pytest.mark.parametrize(
    ("manifest", "source", "named"),
    [
        ("[dependencies]\nreqwest = '1'", "", "reqwest"),
        ("[dependencies]\naws-config = '1'", "", "aws-config"),
        ("", "use std::{fmt, fs::File};", "std::fs::File"),
        ("", "fn f(_: ::std::net::TcpStream) {}", "std::net::TcpStream"),
    ],
)
def test_io_in_common(tmp_path: Path, manifest: str, source: str, named: str) -> None:
    assert f"common performs no I/O, so it may not use {named}" in faults(tmp_path, crate("common", manifest, source))


def two_files(b: str) -> Files:
    """Files in which a.rs uses b.rs, so that any use of a.rs by b.rs closes a cycle."""
    return worker(
        lib="mod a; mod b; pub use a::A as Exported; use a::make; pub use a::*;",
        a="use crate::b::B; pub struct A; pub fn make() {} define!(Made); #[macro_export] macro_rules! m { () => {} }",
        b=f"pub struct B;\n{b}",
    )


@pytest.mark.parametrize(
    ("source", "item"),
    [
        ("use crate::a::A;", "A"),
        ("use crate::{a::{A as Other}};", "A"),
        ("use crate::a::{self as first}; fn f() { first::make() }", "make"),
        ("use super::a::*;", "*"),
        ("pub use crate::*; fn f(_: A) {}", "A"),
        ("fn f() { crate::a::A::new(); }", "A"),
        ("fn f() { use crate::a; a::make() }", "make"),
        ("fn f() { super::make() }", "make"),
        ("use crate::Exported;", "A"),
        ("pub use crate::a::A; fn f<'a>(_: &'a A) {}", "A"),
        ("pub use crate::a::make; fn f() { run(make) }", "make"),
        ("mod inner { use super::super::a::A; }", "A"),
        ("use crate::a::Made;", "Made"),
        ("fn f() { crate::m!() }", "m"),
        ("#[cfg(not(test))] use crate::a::A;", "A"),
        ('#[cfg(test)] mod tests {} const QUOTE: char = \'"\'; use crate::a::A; const S: &str = "";', "A"),
    ],
)
def test_a_cycle_of_files(tmp_path: Path, source: str, item: str) -> None:
    report = faults(tmp_path, two_files(source))
    assert "these files form a cycle: a, b\n" in report
    assert "worker/src/a.rs:1: B of worker/src/b.rs" in report
    assert f"worker/src/b.rs:2: {item} of worker/src/a.rs" in report


@pytest.mark.parametrize(
    "source",
    [
        "// crate::a::A\n/* /* nested */ crate::a::A */",
        'const S: [&str; 2] = ["\\" crate::a::A", r#"" crate::a::A"#];',
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[cfg(all(test, unix))] fn f<T, U>() { crate::a::make() }",
        "#[cfg(test)] mod tests;",
        "pub(crate) use crate::a::A; enum Kind { A(u8) }",
        "pub use crate::a::make; fn f(make: u8) { g(make).make() }",
        "use other::a::A;",
    ],
)
def test_what_is_no_edge(tmp_path: Path, source: str) -> None:
    assert faults(tmp_path, two_files(source) | {"worker/src/b/tests.rs": "use crate::a::A;"}) == ""


def test_a_parent_and_its_child_form_a_cycle_only_if_each_uses_the_other(tmp_path: Path) -> None:
    child = "use super::Parent; pub fn scan() {}"
    parent = "mod scan; pub use scan::scan; struct Parent;"
    assert faults(tmp_path, worker(lib=parent, scan=child)) == ""
    assert "cycle: crate, scan\n" in faults(tmp_path, worker(lib=parent + "fn f() { scan::scan() }", scan=child))


def test_a_cycle_of_folders_whose_files_form_none(tmp_path: Path) -> None:
    files = worker(
        lib="mod a; mod b;",
        a__mod="pub mod high; pub mod low;",
        a__high="use crate::b::B;",
        a__low="pub struct Low;",
        b="use crate::a::low::Low; pub struct B;",
    )
    report = faults(tmp_path, files)
    assert "with everything beneath them, form a cycle: a, b\n" in report
    assert "these files" not in report


def test_a_module_that_cannot_be_read_is_not_passed_over(tmp_path: Path) -> None:
    assert "neither a.rs nor a/mod.rs" in faults(tmp_path, worker(lib="mod a;"))


@pytest.mark.parametrize("word", ["--split-size", "--where", "deltasplit read-split"])
def test_only_the_cli_names_flags_and_commands(tmp_path: Path, word: str) -> None:
    source = f'const HINT: &str = "try `{word}`";'
    assert faults(tmp_path, {"cli/src/main.rs": CLI + source}) == ""
    assert f"worker/src/lib.rs:1: only cli may name `{word}`" in faults(tmp_path, worker(lib=source))


def test_text_that_only_looks_like_a_flag_or_a_command(tmp_path: Path) -> None:
    source = r"""
        /// Set by --where.
        const TEXTS: [&str; 3] = ["--done\r\n", "deltasplit cannot read it", "not a deltasplit worker"];
        #[cfg(test)]
        mod tests { const FLAG: &str = "--where"; }
    """
    assert faults(tmp_path, worker(lib=source)) == ""


def test_flags_that_cannot_be_found_are_not_passed_over(tmp_path: Path) -> None:
    assert "found none of clap's flags" in faults(tmp_path, {"cli/src/main.rs": "fn main() {}"})


@pytest.mark.parametrize("source", ["struct DruidSpec;", "use deltasplit_proto::druid::Spec;"])
def test_only_its_room_and_the_roles_name_druid(tmp_path: Path, source: str) -> None:
    assert faults(tmp_path, worker(lib=source) | crate("libs/delta", source="// As Druid does.")) == ""
    assert "libs/delta/src/lib.rs:1: only libs/druid" in faults(tmp_path, crate("libs/delta", source=source))
