import subprocess
import sys

import pytest

import onepass
from onepass.cli import main


def test_the_demo_matches_numpy_and_shows_a_report():
    done = subprocess.run([sys.executable, "-m", "onepass", "demo"], capture_output=True, text=True, check=True)
    table, report = done.stdout.split("onepass.explain")
    assert table.count("matches") == 4
    assert "kernel" in report.lower()


def test_the_demo_fails_on_a_wrong_answer(monkeypatch, capsys):
    monkeypatch.setattr(onepass, "jit", lambda function, strict: lambda *args: function(*args) * 1.001)
    assert main(["demo"]) == 1
    assert "matches" not in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["unknown"]])
def test_a_missing_or_unknown_command_prints_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: onepass" in capsys.readouterr().err
