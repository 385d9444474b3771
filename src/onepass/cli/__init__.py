"""The `onepass` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import metadata
from pathlib import Path

from onepass import demo, disk_cache
from onepass.cli import info, script
from onepass.report.wording import counted, size


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    given, others = parser.parse_known_args(arguments[:end])
    others += arguments[end + 1 :]
    if given.command == "explain":
        return script.explain_script(given.script, others, given.html, given.profile)
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    status: int = given.run()
    return status


def _parser() -> argparse.ArgumentParser:
    package = metadata("onepass")
    parser = argparse.ArgumentParser(prog="onepass", description=package["Summary"], allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {package['Version']}")
    commands = parser.add_subparsers(title="commands", required=True, dest="command")

    commands.add_parser("demo", help="check and time a few programs against NumPy, and explain one").set_defaults(
        run=lambda: 0 if demo.run() else 1
    )
    explain = commands.add_parser(
        "explain",
        help="run a script, and report on each jitted function that it calls",
        usage="%(prog)s script.py [args] [--html FILE] [--profile] [-- args]",
        epilog="Any other arguments go to the script, and so do all those after --.",
        allow_abbrev=False,
    )
    explain.add_argument("script", type=_existing_file, help="a Python file, which runs as __main__")
    explain.add_argument("--html", type=_new_file, metavar="FILE", help="also write the reports as one page")
    explain.add_argument("--profile", action="store_true", help="also time each kernel")
    commands.add_parser("info", help="show the processor, threads, GPUs and cache").set_defaults(run=info.run)
    cache = commands.add_parser("cache", help="'cache clear' empties the disk cache of compiled kernels")
    cache.add_argument("action", choices=["clear"])
    cache.set_defaults(run=_clear_cache)
    return parser


def _existing_file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {name}")
    return Path(name).absolute()  # The script may change its directory.


def _new_file(name: str) -> Path:
    """Checked before the script runs, which may take long."""
    path = Path(name).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"{name} is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        )
    if path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"{name} is a Python file, which the page would overwrite")
    return path


def _clear_cache() -> int:
    try:
        removed = disk_cache.clear()
    except OSError as error:
        sys.exit(f"onepass: cannot clear the cache: {error}")
    print(f"Removed {counted(len(removed), 'file')} ({size(sum(removed.values()))}) from {disk_cache.folder()}")
    return 0
