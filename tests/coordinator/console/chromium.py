"""Finds Chromium, or unpacks Debian's under target/tools with whichever of its libraries this system lacks."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.services import TOOLS, unavailable

_PREFIX = TOOLS / "chromium"


def find_chromium():
    """The program, and the variables that it needs."""
    if program := shutil.which("chromium"):
        return program, {}
    TOOLS.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / "chromium.log", "a") as log:
        # Two test runs may share the folder.
        fcntl.flock(log, fcntl.LOCK_EX)
        try:
            if not _PREFIX.exists():
                _unpack(functools.partial(subprocess.check_output, stderr=log, text=True))
        except (OSError, subprocess.CalledProcessError) as error:
            unavailable(f"chromium is not on PATH and could not be installed ({error}); see {log.name}")
    folders = sorted({str(library.parent) for library in _PREFIX.rglob("lib*.so*")})
    return _PREFIX / "usr/lib/chromium/chromium", {"LD_LIBRARY_PATH": os.pathsep.join(folders)}


def _unpack(call):
    with tempfile.TemporaryDirectory(dir=TOOLS) as name:
        work = Path(name)
        # Debian withdraws each Chromium within weeks, so the lists must be fresh. Our own copy needs no root.
        (work / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}"]
        call([*apt, "update"])
        plan = call([*apt, "install", "--simulate", "--no-install-recommends", "chromium"])
        call([*apt, "download", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)], cwd=work)
        for package in work.glob("*.deb"):
            call(["dpkg-deb", "--extract", package, work / "root"])
        (work / "root").rename(_PREFIX)
