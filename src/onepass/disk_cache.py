"""Compiled code, kept between processes. Whatever goes wrong on disk costs a rebuild and nothing else.

An entry is a checksum and then its contents. The checksum covers the key, so an entry that is damaged, misplaced or
still being written is only a miss, and writers need no lock. Entries are spread over shelves, folders with a size
limit of their own, so that making room never reads more than a small folder.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import platformdirs

from onepass import system
from onepass.log import DEBUG, log

SHELVES = 64
SHELF_BYTES = 4 << 20
SUFFIX = ".kernel"

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: Sequence[str | int], build: Callable[[], bytes]) -> bytes:
    """What `build` gives, or gave to any process of this user. `key` must hold everything that affects it."""
    digest = hashlib.sha256(ascii(tuple(key)).encode()).digest()
    with suppress(OSError), _shelf(digest) as shelf:
        if (contents := _read(shelf, digest)) is not None:
            log(DEBUG, "found %d bytes of code in the disk cache", len(contents))
            return contents
    start = time.perf_counter()
    contents = build()
    log(DEBUG, "built %d bytes of code in %.1f ms", len(contents), 1e3 * (time.perf_counter() - start))
    try:
        with _shelf(digest) as shelf:
            _make_room(shelf, _CHECKSUM_BYTES + len(contents))
            _write(shelf, digest, contents)
    except OSError as error:
        log(DEBUG, "could not keep it in the disk cache: %s", error)
    return contents


def folder() -> Path:
    """This user's own."""
    root = os.environ.get("ONEPASS_CACHE_DIR") or platformdirs.user_cache_dir("onepass", appauthor=False)
    return Path(root, f"kernels-{system.user()}")


def entries() -> dict[Path, int]:
    """Each with its size. Nothing else is listed, since the folder may hold files that are not ours."""
    sizes = {}
    for path in folder().glob(f"[0-9][0-9]/*{SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process has made room.
            sizes[path] = path.lstat().st_size
    return sizes


def clear() -> dict[Path, int]:
    """Gives the entries that it removed. Running processes keep the code that they have loaded."""
    removed = entries()
    for path in removed:
        path.unlink(missing_ok=True)
    return removed


def _shelf(digest: bytes) -> AbstractContextManager[system.Folder]:
    return system.private_folder(folder() / f"{digest[0] % SHELVES:02}")


def _read(shelf: system.Folder, digest: bytes) -> bytes | None:
    with open(_entry(shelf, digest), "rb", opener=partial(os.open, dir_fd=shelf.descriptor)) as file:
        checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(_entry(shelf, digest), dir_fd=shelf.descriptor)
    return contents if checksum == _checksum(digest, contents) else None


def _write(shelf: system.Folder, digest: bytes, contents: bytes) -> None:
    with open(_entry(shelf, digest), "wb", opener=partial(os.open, mode=0o600, dir_fd=shelf.descriptor)) as file:
        file.write(_checksum(digest, contents) + contents)


def _make_room(shelf: system.Folder, size: int) -> None:
    """Keep the most recently used entries that fit beside a new one."""
    paths = (shelf.path / name for name in shelf.names() if name.endswith(SUFFIX))
    found = [(path, os.stat(path, dir_fd=shelf.descriptor)) for path in paths]
    for path, status in sorted(found, key=lambda entry: -entry[1].st_mtime_ns):
        size += max(status.st_size, _BLOCK_BYTES)
        if size > SHELF_BYTES:
            os.unlink(path, dir_fd=shelf.descriptor)


def _entry(shelf: system.Folder, digest: bytes) -> Path:
    return shelf.path / (digest.hex() + SUFFIX)


def _checksum(digest: bytes, contents: bytes) -> bytes:
    return hashlib.sha256(digest + contents).digest()
