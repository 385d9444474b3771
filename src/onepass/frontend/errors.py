"""The ways in which the front end gives up, on one operation or on a whole call."""

import sys
from collections.abc import Container
from dataclasses import dataclass
from types import FrameType
from typing import Any

from onepass.ir.graph import SourceLine
from onepass.runtime.device import Device


@dataclass(frozen=True, slots=True)
class Fallback:
    """Why a call is left to NumPy."""

    reason: str
    where: SourceLine

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


class MixedDevices(Fallback):
    """The plain function may manage, if it moves the arrays itself. If it fails, this is what the user is told."""

    @classmethod
    def of(cls, name: str, device: Device, others: Device, definition: SourceLine) -> "MixedDevices":
        advice = "move them to one device first, with cupy.asarray or cupy.asnumpy"
        return cls(f"{name} is on {device}, but other arrays are on {others}: {advice}", user_line() or definition)


class TraceError(Exception):
    """Under `jit(strict=True)`, a function would have been left to NumPy."""

    def __init__(self, reason: str, where: SourceLine) -> None:
        super().__init__(reason, where)
        self.reason, self.where = reason, where

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


class Declined(Exception):
    """A rule cannot compile one operation, which becomes a library call. The message says why."""


class Abandoned(BaseException):
    """Unwinds the user's code from a trace that cannot go on. The trace holds the reason."""


class TracedGlobals(dict[str, Any]):
    """The type of globals that marks a frame as the user's code, running in a trace."""


def user_frame() -> FrameType | None:
    """The frame of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not isinstance(frame.f_globals, TracedGlobals):
        frame = frame.f_back
    return frame


def user_line() -> SourceLine | None:
    frame = user_frame()
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else None


def raising_line(error: BaseException) -> SourceLine | None:
    """The innermost line of the user's code that an exception passed through."""
    where, traceback = None, error.__traceback__
    while traceback:
        if isinstance(traceback.tb_frame.f_globals, TracedGlobals):
            where = SourceLine(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return where


def frame_outside(packages: Container[str]) -> FrameType | None:
    """For user code that runs with its own globals: the innermost frame that is in none of these packages."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in packages:
        frame = frame.f_back
    return frame
