"""The flag that names the binary to measure."""

import argparse
from pathlib import Path


def parser_for(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--deltasplit", type=Path, metavar="BIN", required=True, help="default: the release build")
    return parser


def parse_checked(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Checks only the last --deltasplit, since the default that comes first need not exist."""
    args = parser.parse_args()
    if not args.deltasplit.is_file():
        parser.error(f"{args.deltasplit} does not exist; run `cargo build --release`, or give --deltasplit")
    args.deltasplit = args.deltasplit.resolve()
    return args
