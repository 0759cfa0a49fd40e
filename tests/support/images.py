"""Stand-ins for the images that deploy/ names, made of this machine's programs so that nothing is pulled."""

import re
import shutil
import ssl
import subprocess
import tarfile
from pathlib import Path

from support.cli import BINARY
from support.services import find

# Checks that the sources arrived, and hands over the binary under test instead of compiling it again.
_CARGO = """#!/bin/sh
set -eu
test "$*" = "build --profile dist --locked --bin deltasplit"
for source in {sources}; do test -f "$source"; done
test ! -e target
mkdir -p target/dist
ln -s /prebuilt target/dist/deltasplit
"""


# What the official image's entry point does with the same variables.
_POSTGRES = """#!/bin/sh
set -eu
{programs}/initdb --username="$POSTGRES_USER" --pwfile="$POSTGRES_PASSWORD_FILE" --no-locale --no-sync -EUTF8
echo "host all all all scram-sha-256" >>$PGDATA/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_DB" | {programs}/postgres --single postgres
exec {programs}/postgres --listen_addresses='*' --unix_socket_directories=/tmp
"""


def docker(*args, **options):
    done = subprocess.run(["docker", *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def engine_runs():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def stand_ins(prefix, folder, sources):
    """Imports the images, and yields the variable and the name of each. `sources` must reach the builder."""
    cargo = folder / "cargo"
    cargo.write_text(_CARGO.format(sources=" ".join(map(str, sources))))
    cargo.chmod(0o755)
    etcd = find("etcd")
    etcdctl = etcd.with_name("etcdctl")
    if not etcdctl.exists():
        etcdctl = folder / "etcdctl"
        etcdctl.write_text("#!/bin/sh\nexec curl --fail --silent http://127.0.0.1:2379/health\n")
        etcdctl.chmod(0o755)
    recipes = {
        "BUILDER_IMAGE": (_programs("sh", "mkdir", "ln") | {"bin/cargo": cargo, "prebuilt": BINARY}, []),
        "RUNTIME_IMAGE": (_libraries(BINARY) | _certificates(), []),
        "SHELL_IMAGE": (_programs("sh", "cat", "chown", "mkdir", "mv", "od", "tr"), []),
        "ETCD_IMAGE": (_programs("sh", "curl", etcd, etcdctl), []),
        "S3_IMAGE": (_programs("curl", find("minio")), ["--change", 'ENTRYPOINT ["minio"]']),
        "POSTGRES_IMAGE": (_postgres(folder), ["--change", 'ENTRYPOINT ["start"]', "--change", "ENV PGHOST=/tmp"]),
    }
    for variable, (files, changes) in recipes.items():
        name, archive = f"{prefix}-{variable.lower()}", folder / "image.tar"
        with tarfile.open(archive, "w", dereference=True) as tar:
            scratch = tarfile.TarInfo("tmp")
            scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(scratch)
            for inside, outside in files.items():
                tar.add(outside, inside)
        docker("import", "--change", "ENV PATH=/usr/local/bin:/bin", *changes, archive, name)
        archive.unlink()
        yield variable, name


def _postgres(folder):
    programs = find("postgres").resolve().parent
    ask = subprocess.run([programs / "pg_config", "--sharedir", "--pkglibdir"], capture_output=True, text=True)
    shared, modules = map(Path, ask.stdout.split())
    (folder / "start").write_text(_POSTGRES.format(programs=programs))
    (folder / "start").chmod(0o755)
    (folder / "passwd").write_text("postgres:x:65532:65532::/tmp:/bin/sh\n")
    files = _programs("sh", programs / "psql", programs / "pg_isready")
    for path in [programs / "initdb", programs / "postgres", modules / "plpgsql.so", modules / "dict_snowball.so"]:
        files |= {str(path)[1:]: path} | _libraries(path)
    files |= {str(path)[1:]: path for path in shared.rglob("*") if path.is_file()}
    return files | {"bin/start": folder / "start", "etc/passwd": folder / "passwd"}


def _programs(*programs):
    files = {}
    for program in programs:
        path = shutil.which(program)
        assert path, f"the stand-in images need {program}"
        files |= {f"bin/{Path(path).name}": path} | _libraries(path)
    return files


def _libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listing)}


def _certificates():
    return {"etc/ssl/certs/ca-certificates.crt": ssl.get_default_verify_paths().cafile}
