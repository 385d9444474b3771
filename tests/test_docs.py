"""Every Python example in the README and the manual runs, their links lead somewhere, and the API is complete.

A page's examples run in order, in one process that has imported `np` and `onepass`. Two kinds are only compiled: one
that needs CUDA where there is none, and one whose fence says `python excerpt`.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import onepass
from onepass import options
from onepass.runtime import cuda
from onepass.runtime.device import GpuUnavailable

ROOT = Path(__file__).resolve().parent.parent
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


def without_examples(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """Each is a file, and a heading in it or the empty string."""
    prose = re.sub(r"`[^`\n]*`", "", without_examples(page))
    found = re.findall(r"""(?:\]\(|src=")(?!\w+:)([^)#"]*)#?([^)"]*)""", prose)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_examples(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def api_table(heading):
    """The first column."""
    section = (ROOT / "docs/api.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"^\| `([^`]+)` \|", section, flags=re.M))


def as_documented(name):
    value = getattr(onepass, name)
    if not callable(value) or value in (onepass.LazyArray, onepass.TraceError):  # Users do not make these.
        return name
    parameters = inspect.signature(value).parameters.values()
    return name + str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files_and_headings(page):
    assert [
        (to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))
    ] == []


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/*.md")) - {to for to, _ in links(index)} == {index}


def test_the_api_has_every_name_with_its_signature():
    assert api_table("Names") == set(map(as_documented, [*onepass.__all__, "array_api", "__version__"]))


def test_the_api_has_every_setting_and_backend():
    assert api_table("Settings") == set(options.Settings._fields)
    assert [name for name in options.BACKENDS if f'`"{name}"`' not in (ROOT / "docs/api.md").read_text()] == []


def test_the_api_has_every_environment_variable():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert api_table("Environment variables") == set(
        re.findall(r'''(?:environ(?:\.get\(|\[)|getenv\()"(\w+)"''', source)
    )


def test_the_manual_has_every_attribute_of_a_graph():
    page = (ROOT / "docs/graphs.md").read_text()
    assert [name for name in dir(onepass.Graph([0], [0])) if name[0] != "_" and f".{name}" not in page] == []
