"""The environment that tests run in: nothing of the developer's settings, and no real credentials."""

import json
import os
from pathlib import Path

_INHERITED_PREFIXES = (
    "DELTASPLIT_",
    "AWS_",
    "AZURE_",
    "GOOGLE_",
    "PG",
    "CLICKHOUSE_",
    "RUST_LOG",
    "NO_COLOR",
    "CLICOLOR",
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")

# With a key for every cloud, no client goes looking for a metadata service.
_TARGET = Path(__file__).resolve().parents[2] / (os.environ.get("CARGO_TARGET_DIR") or "target")
_FIXED = {
    "XDG_STATE_HOME": str(_TARGET / "state"),
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXkta2V5",
    "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(
        {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
    ),
    "DO_NOT_TRACK": "1",
    "DAFT_ANALYTICS_ENABLED": "0",
    "SCARF_NO_ANALYTICS": "true",
}


def _inherited(name):
    return name != "DELTASPLIT_BIN" and (name.startswith(_INHERITED_PREFIXES) or name.upper() in _PROXIES)


def environment(overrides=None):
    """The variables for a child process. An override of None removes one."""
    variables = {name: value for name, value in os.environ.items() if not _inherited(name)}
    variables |= _FIXED | (overrides or {})
    return {name: str(value) for name, value in variables.items() if value is not None}


def isolate_this_process():
    """Does the same for the libraries that run inside pytest. Proxies stay, for tests that install a tool."""
    for name in [name for name in os.environ if _inherited(name) and name.upper() not in _PROXIES]:
        del os.environ[name]
    os.environ.update(_FIXED)
