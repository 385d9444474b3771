"""Runs what forks, exits or takes signals in an interpreter of its own."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="needs POSIX")


def run_alone(function):
    """Call a test module's function in a new process, which must then exit cleanly."""
    script = f"import {function.__module__} as module; module.{function.__name__}()"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def in_fork(function):
    """Whether the function returns in a forked child."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode == 0
