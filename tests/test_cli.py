import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import onepass
from onepass import disk_cache
from onepass.cli import main
from onepass.report import explain

PRELUDE = """
import os, sys
import numpy as np
import onepass

@onepass.jit
def share(x):
    return x / x.sum()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(body):
        Path("script.py").write_text(PRELUDE + textwrap.dedent(body))
        return "script.py"

    return write


def test_the_demo_matches_numpy_and_shows_a_report():
    done = subprocess.run([sys.executable, "-m", "onepass", "demo"], capture_output=True, text=True, check=True)
    table, report = done.stdout.split("onepass.explain")
    assert table.count("matches") == 4
    assert "kernel" in report.lower()


def test_the_demo_fails_on_a_wrong_answer(monkeypatch, capsys):
    monkeypatch.setattr(onepass, "jit", lambda function, strict: lambda *args: function(*args) * 1.001)
    assert main(["demo"]) == 1
    assert "matches" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "unknown",
        "info --html",
        "cache",
        "explain missing.py",
        "explain script.py --html missing/report.html",
        "explain script.py --html .",
        "explain script.py --html script.py",
    ],
)
def test_a_wrong_command_prints_the_usage(arguments, script, capsys):
    script("raise AssertionError")
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert "usage: onepass" in capsys.readouterr().err


def test_explain_reports_on_the_largest_call_of_each_function(script, capsys, monkeypatch):
    monkeypatch.setattr(explain, "bandwidth", lambda threads, device: 1e10)
    body = """
        unused = onepass.jit(np.exp)
        for size in (10, 100_000, 1000):
            share(np.ones(size))
        onepass.scan(lambda a, b: a + b, 0.0, np.ones(10))
        onepass.grad(lambda x: share(x)[0])(np.ones(10))
    """
    assert main(["explain", script(body), "--profile"]) == 0
    out = capsys.readouterr().out
    assert [line.partition(":")[0] for line in out.splitlines() if " moved" in line] == ["share", "<lambda>"]
    assert "reads x (800 kB)" in out and "script.py:8  return x / x.sum()" in out and "takes" in out


def test_the_largest_call_on_dask_arrays_is_reported_and_runs_once(script, capsys):
    body = """
        import dask.array as da

        @onepass.jit
        def outer(x):
            print("ran")
            return share(x + 1)

        for size in (100, 700, 200):
            assert outer(da.ones(size, chunks=100)).compute()[0] == 1 / size
    """
    assert main(["explain", script(body), "--profile"]) == 0
    out = capsys.readouterr().out
    assert out.count("ran\n") == 3 and out.count(" moved") == 1 and "each of 7 blocks" in out


def test_a_script_runs_as_it_would_alone(script, capsys):
    Path("neighbour.py").write_text("GAIN = 3")
    body = """
        import neighbour
        os.chdir("..")

        @onepass.jit
        def bump(x):
            print("bumped")
            x += neighbour.GAIN

        x = np.zeros(1)
        bump(x)
        print(__name__, sys.argv[1:], x)
    """
    page = Path("page.html").absolute()
    assert main(["explain", script(body), "a", "--ht", "1", "--html", "page.html", "b", "--", "--html", "-h"]) == 0
    assert capsys.readouterr().out.startswith("bumped\n__main__ ['a', '--ht', '1', 'b', '--html', '-h'] [3.]\n")
    assert ">bump<" in page.read_text()


@pytest.mark.parametrize(
    "ending, status, said", [("1 / 0", 1, "ZeroDivisionError"), ("sys.exit(3)", 3, ""), ("sys.exit('no')", 1, "no")]
)
def test_a_script_that_fails_is_still_reported_on(ending, status, said, script, capsys):
    assert main(["explain", script(f"share(np.ones(1000))\n{ending}")]) == status
    out, err = capsys.readouterr()
    assert "share: 2 kernels" in out and said in err and "runpy" not in err


def test_explain_says_when_a_real_call_gives_up(script, capsys):
    body = """
        @onepass.jit
        def total(x):
            return sum(x[i] * 2 for i in range(len(x)))

        total(np.ones(400))
    """
    main(["explain", script(body), "--html", "page.html"])
    assert "total runs as plain NumPy: it makes many small operations" in capsys.readouterr().out
    assert "It runs as plain NumPy" in Path("page.html").read_text()


def test_explain_reports_on_dask_calls(script, capsys):
    pytest.importorskip("dask.array")
    assert main(["explain", script("import dask.array as da; share(da.ones(1000, chunks=100))"), "--profile"]) == 0
    assert "runs in" in capsys.readouterr().out


def test_explain_says_when_nothing_was_jitted(script, capsys):
    assert main(["explain", script(""), "--html", "page.html"]) == 0
    assert "called no jitted function" in capsys.readouterr().out
    assert "No jitted function" in Path("page.html").read_text()


def test_info(capsys, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["info"]) == 0
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert rows["Threads"].startswith("1,") and "need CuPy" in rows["GPU"] and "vectors" in rows["CPU"]
    assert rows["Cache"].startswith(os.environ["ONEPASS_CACHE_DIR"])


def test_clearing_the_cache_removes_only_kernels(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ONEPASS_CACHE_DIR", str(tmp_path))
    assert main(["cache", "clear"]) == 0
    disk_cache.cached(["key"], lambda: b"old")
    others = [tmp_path / "mine.kernel", disk_cache.folder() / "notes.txt"]
    for path in others:
        path.touch()
    assert main(["cache", "clear"]) == 0
    assert "Removed 1 file" in capsys.readouterr().out
    assert disk_cache.cached(["key"], lambda: b"new") == b"new"
    assert all(path.exists() for path in others)
