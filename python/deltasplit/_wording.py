"""Tells a Python user which arguments stand for the flags that a message recommends."""

import re

_KEYWORDS = (
    *("columns", "where", "filter", "version", "timestamp", "shard", "limit", "split_size", "split_files", "threads"),
    *("select", "order_by", "sample", "seed", "replace_where", "delimiter", "null_text"),
    *("format", "mode", "partition_by", "compression", "job_id", "timeout", "token", "tls_ca", "tls_cert"),
)
# A flag before a colon only says where the fault is, and recommends nothing.
_FLAG = re.compile(r"(?<![\w/\"'-])--([a-z-]+)(?: (append|overwrite|delta|ndjson)\b)?(?![\w/:-]|\.\w)")


def for_python(message: str) -> str:
    """Only ever adds to the message, which may quote a user's text, and which programs may search for a flag."""
    named = ((flag.replace("-", "_"), value) for flag, value in _FLAG.findall(message))
    arguments = [f'{name}="{value}"' if value else f"{name}=..." for name, value in named if name in _KEYWORDS]
    return f"{message} (in Python: {', '.join(dict.fromkeys(arguments))})" if arguments else message
