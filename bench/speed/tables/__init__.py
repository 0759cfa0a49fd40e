"""The benchmark's Delta tables, each made the first time that it is needed."""

import subprocess

from speed.environment import ENVIRONMENT, module_command
from speed.settings import Settings


def ensure(settings: Settings, *names: str) -> None:
    if missing := [name for name in dict.fromkeys(names) if not (settings.tables / name).is_dir()]:
        subprocess.run(module_command("tables", settings.tables, settings.scale, *missing), env=ENVIRONMENT, check=True)
