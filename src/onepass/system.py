"""What Python does differently on POSIX and on Windows. `runtime.system_code` is the same for machine code."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol


class Folder(NamedTuple):
    """A file in it is `path / name` with `dir_fd=descriptor`."""

    path: Path
    descriptor: int | None

    def names(self) -> list[str]:
        return os.listdir(self.path if self.descriptor is None else self.descriptor)


class Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def hold_across_fork(lock: Lock) -> None:
    """So that a child never finds it taken by a thread that the child lacks."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


if sys.platform == "win32":

    def at_fork(**handlers: Callable[[], object]) -> None:
        """Nothing forks here."""

    def pinned_symbols() -> dict[str, int | None]:
        """A process here has several C libraries, and a search by name may find an old one's math functions."""
        names = (name + suffix for name in ("cos", "fma", "fmod", "sin", "tan") for suffix in ("", "f"))
        return {name: ctypes.cast(ctypes.cdll.ucrtbase[name], ctypes.c_void_p).value for name in names}

    def user() -> str:
        return Path.home().name

    def memory_limits() -> tuple[int, ...]:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return (status[1],)

    @contextmanager
    def private_folder(path: Path) -> Iterator[Folder]:
        """Python cannot read access lists, so only the user's profile is trusted."""
        if not path.resolve().is_relative_to(Path.home().resolve()):
            raise PermissionError(f"{path} is outside the user's profile")
        path.mkdir(0o700, parents=True, exist_ok=True)
        yield Folder(path, None)

else:
    import resource

    at_fork = os.register_at_fork

    def pinned_symbols() -> dict[str, int | None]:
        return {}

    def user() -> str:
        return str(os.geteuid())

    def memory_limits() -> tuple[int, ...]:
        """In bytes. One that is not positive is no limit."""
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]

    @contextmanager
    def private_folder(path: Path) -> Iterator[Folder]:
        """One that only this user can enter. Unlike a path, its descriptor cannot be swapped once checked."""
        path.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(descriptor)
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                raise PermissionError(f"{path} is not private")
            yield Folder(Path(), descriptor)
        finally:
            os.close(descriptor)
