"""What child processes see: none of the user's settings, no telemetry, and no way to a real cloud."""

import os
import sys
from pathlib import Path

ACCESS_KEY, SECRET_KEY, REGION = "dummy-key", "dummy-secret", "us-east-1"
TARGET = Path(os.environ.get("BENCH_TARGET", "target"))

_KEPT = ("PATH", "PYTHONPATH", "TMPDIR", "LD_LIBRARY_PATH")
ENVIRONMENT = {name: os.environ[name] for name in _KEPT if name in os.environ} | {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    # No peer flushes its files.
    "DELTASPLIT_NO_FSYNC": "true",
    "DO_NOT_TRACK": "1",
    "SCARF_NO_ANALYTICS": "true",
}


def s3_options(endpoint: str) -> dict[str, str]:
    return {
        "aws_endpoint_url": endpoint,
        "aws_allow_http": "true",
        "aws_access_key_id": ACCESS_KEY,
        "aws_secret_access_key": SECRET_KEY,
        "aws_region": REGION,
    }


def module_command(module: str, *args: object) -> list[str]:
    """Whatever needs a large import runs apart, because this process's peak RSS is the floor of every child's."""
    return [sys.executable, "-m", f"speed.{module}", *map(str, args)]
