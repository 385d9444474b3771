"""The `onepass` command."""

import argparse
from collections.abc import Sequence
from importlib.metadata import metadata

from onepass import demo


def main(arguments: Sequence[str] | None = None) -> int:
    package = metadata("onepass")
    parser = argparse.ArgumentParser(prog="onepass", description=package["Summary"])
    parser.add_argument("--version", action="version", version=f"%(prog)s {package['Version']}")
    commands = parser.add_subparsers(title="commands", required=True, dest="command")
    commands.add_parser("demo", help="check and time a few programs against NumPy, and explain one")
    parser.parse_args(arguments)
    return 0 if demo.run() else 1
