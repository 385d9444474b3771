import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from subprocesses import IS_WINDOWS, posix_only, run_alone

import onepass
from onepass import disk_cache
from onepass.backends.cpu import machine
from onepass.backends.cpu.machine import Code, Processor, host
from onepass.disk_cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEPASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.rglob(f"*{disk_cache.SUFFIX}"))


def is_built(*key, contents=b"machine code"):
    builds = []
    assert cached(key, lambda: builds.append(key) or contents) == contents
    return bool(builds)


@pytest.mark.parametrize("contents", [b"", b"machine code"])
def test_an_entry_is_built_once(contents):
    assert [is_built("a", contents=contents) for _ in range(3)] == [True, False, False]


def test_the_parts_of_a_key_do_not_run_together():
    assert all(is_built(*key) for key in [("ab", "c"), ("a", "bc"), ("abc",), ("1",), (1,), ("\udc80",)])


def test_an_error_in_building_is_the_callers(folder):
    with pytest.raises(FileNotFoundError):
        cached(["a"], (folder / "no compiler").read_bytes)
    assert is_built("a")


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda b: b[:10], lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:-1] + bytes([b[-1] ^ 1])],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    is_built("a")
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_built("a"), is_built("a")] == [True, False]


def test_another_keys_entry_is_not_accepted(folder):
    is_built("a", contents=b"a"), is_built("b", contents=b"b")
    first, second = entries(folder)
    first.write_bytes(second.read_bytes())
    assert is_built("a", contents=b"a") + is_built("b", contents=b"b") == 1


@posix_only
def test_entries_are_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        is_built("a")
    finally:
        os.umask(umask)
    [entry] = entries(folder)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, entry.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("mode", [0o770, 0o707])
@posix_only
def test_a_folder_that_others_can_write_is_not_used(folder, mode):
    is_built("a")
    [entry] = entries(folder)
    entry.parent.chmod(mode)
    assert is_built("a")
    entry.unlink()
    assert is_built("a") and not entries(folder)


@posix_only
def test_another_users_folder_is_not_used(folder, monkeypatch):
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert is_built("a") and not entries(folder)


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere, owners and modes decide")
def test_a_folder_outside_the_profile_is_not_used(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "profile"))
    assert is_built("a") and not entries(folder)


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file")
    assert is_built("a") and is_built("a")


def test_a_read_only_cache_serves_what_it_has(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    is_built("a")
    real_open = os.open
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "open", lambda p, flags, **k: refuse() if flags & os.O_CREAT else real_open(p, flags, **k))
    assert [is_built("a"), is_built("b"), is_built("b")] == [False, True, True]


@posix_only
def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("ONEPASS_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    is_built("a")
    [entry] = entries(tmp_path)
    assert "onepass" in entry.relative_to(tmp_path).parts


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHELVES", 1)
    monkeypatch.setattr(disk_cache, "SHELF_BYTES", 35_000)
    contents = bytes(10_000)
    is_built("favourite", contents=contents)
    notes = entries(folder)[0].with_name("notes")
    notes.write_bytes(bytes(100_000))
    for number in range(20):
        for entry in entries(folder):  # The file system's clock may be coarse.
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        assert not is_built("favourite", contents=contents)
        assert is_built(number, contents=contents)
    assert len(entries(folder)) == 3 and notes.exists()


def test_writers_may_race_with_readers_and_with_eviction(monkeypatch):
    monkeypatch.setattr(disk_cache, "SHELVES", 1)
    monkeypatch.setattr(disk_cache, "SHELF_BYTES", 100_000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: is_built(n % 5, contents=bytes([n % 5]) * 30_000), range(1000)))


def test_whatever_affects_machine_code_is_in_its_key(folder, monkeypatch):
    text, (name, features) = "define i64 @f() { ret i64 1 }", (host().name, host().features)
    Code(text, host()), Code(text, host())
    assert len(entries(folder)) == 1
    Code(text.replace("1", "2"), host())
    Code(text, host(), level=0)
    Code(text, Processor("", features))
    Code(text, Processor(name, ""))
    monkeypatch.setattr(machine, "_toolchain", lambda: ("another LLVM",))
    Code(text, host())
    assert len(entries(folder)) == 6


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def call():
    """It needs a kernel, the launcher and the buffer pool."""
    x = np.random.default_rng(0).random((300, 300))
    np.testing.assert_allclose(onepass.jit(softmax, strict=True)(x), softmax(x))
    assert onepass.cache_info().compiles == 1


def call_without_a_compiler():
    machine._compile = None
    call()


def call_with_a_full_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    call()
    assert {entry.stat().st_size for entry in entries(Path(os.environ["ONEPASS_CACHE_DIR"]))} == {100}


@posix_only
def test_processes_recover_from_a_full_disk_together_and_then_compile_nothing(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    run_alone(call_with_a_full_disk)
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_alone, [call] * 3))
    run_alone(call_without_a_compiler)
