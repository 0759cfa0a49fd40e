"""The wheel, installed in a fresh environment outside the checkout."""

import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

from interop.stock import SECURED
from support.cli import BINARY, ROOT, run
from support.environment import environment

PROGRAM = """
import sys, deltasplit
assert deltasplit.__file__.startswith(sys.prefix)
print(deltasplit.scan("orders", where="country = 'NO' AND amount > 100").to_table().num_rows)
"""


def test_the_wheel_runs_the_main_job_with_only_pyarrow(lake, tmp_path):
    def call(*command, **variables):
        env = environment({"PYTHONPATH": None, "HOME": tmp_path} | variables)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(ROOT / "python", tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "examples/orders", tmp_path / "orders")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    call(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "./source")
    [wheel] = tmp_path.glob("*.whl")
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert wheel.name == f"deltasplit-{version}-py3-none-any.whl"
    assert {"deltasplit/py.typed", "deltasplit/spark.py"} < set(zipfile.ZipFile(wheel).namelist())

    # pyarrow is linked in and pip has no index, so any other dependency fails the installation.
    venv.create(tmp_path / "fresh", symlinks=True)
    [packages] = tmp_path.glob("fresh/lib/*/site-packages")
    pyarrow = importlib.metadata.distribution("pyarrow")
    for name in ("pyarrow", f"pyarrow-{pyarrow.version}.dist-info"):
        (packages / name).symlink_to(pyarrow.locate_file(name))
    python = tmp_path / "fresh/bin/python"
    call(*pip, "--python", python, "install", "--no-index", wheel)

    expected = run("scan", tmp_path / "orders", "--where", "country = 'NO' AND amount > 100", "--count").text
    assert int(expected) > 0
    assert call(python, "-c", PROGRAM, DELTASPLIT_BIN=BINARY) == expected
    assert (
        call(python, "-c", PROGRAM, DELTASPLIT_BIN=None, DELTASPLIT_COORDINATOR=lake.coordinator.url, **SECURED)
        == expected
    )
