"""Every Python example in the README and the manual runs.

A page's examples run in order, in one process that has imported `np` and `onepass`. Two kinds are only compiled: one
that needs CUDA where there is none, and one whose fence says `python excerpt`.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from onepass.runtime import cuda
from onepass.runtime.device import GpuUnavailable

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^(?P<indent> *)```py(?:thon)?(?P<excerpt> excerpt)?\n(?P<code>.*?)^ *```", re.M | re.S)
NEEDS_CUDA = re.compile(r"""\bcupy\b|\.cuda\(|["']cuda["':](?!.*is_available)""")
RUN = "import sys, numpy as np, onepass; exec(compile(sys.stdin.read(), sys.argv.pop(), 'exec'))"


def has_gpu():
    try:
        return bool(cuda.gpu(0))
    except GpuUnavailable:
        return False


def program(page):
    """Each line keeps its number, so that a traceback points into the page."""
    text, lines = page.read_text(), []
    for example in EXAMPLE.finditer(text):
        first = text.count("\n", 0, example.start("code"))
        code = [line.removeprefix(example["indent"]) for line in example["code"].splitlines()]
        compile("\n" * first + "\n".join(code), page, "exec")
        if not example["excerpt"] and (not NEEDS_CUDA.search(example["code"]) or has_gpu()):
            lines += [""] * (first - len(lines)) + code
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda x: x.name)
def test_the_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUN, str(page)]
    done = subprocess.run(command, input=program(page), cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
