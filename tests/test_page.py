"""The report as a page, in headless Chromium."""

import itertools
import os
import runpy
import shutil

import numpy as np
import pytest
from reported import X, line_of, normalise, rank, saves, smooth, tangle

import onepass
from onepass.report import explain

sync_api = pytest.importorskip("playwright.sync_api")

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = """</style></pre><img src=x onerror="document.title='run'"><b id=bold>&amp; {{ 7 * 7 }}"""
BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--no-first-run", *OFFLINE])


@pytest.fixture
def show(browser):
    """Opens a page, which must make no request and log no error."""
    page, noise = browser.new_page(), []
    for event in ("request", "console", "pageerror"):
        page.on(event, lambda happening: noise.append(happening))

    def show(html, width=1280, scheme="light"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.set_content(html)
        return page

    yield show
    page.close()
    assert not noise


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def source_line(page, number):
    return page.locator(f".op-line:has(.op-number:text-is('{number}'))")


def test_each_line_has_the_colour_of_its_step(show):
    page = show(onepass.explain(rank, X, X[0].copy()).html())
    colours = [style(node, "borderTopColor") for node in page.locator(".op-node").all()]
    assert len(set(colours)) == 3
    for offset, colour in enumerate(colours, 1):
        assert colour in style(source_line(page, line_of(rank, offset)), "backgroundImage")
    assert style(source_line(page, line_of(rank, 0)), "backgroundImage") == "none"
    assert source_line(page, line_of(rank, 1)).locator("pre").text_content() == "    doubled = x * 2"


def test_the_diagram_has_kernels_library_calls_and_arrays(show):
    page = show(onepass.explain(rank, X, X[0].copy()).html())
    assert page.locator(".op-node b").all_inner_texts() == ["multiply", "sort", "multiply, add"]
    assert page.locator(".op-library b").all_inner_texts() == ["sort"]
    names = [name.partition(" (")[0] for name in page.locator(".op-array b").all_inner_texts()]
    assert names == ["x", "multiply", "sort", "weights", "the result"]
    assert page.locator("path[data-steps='1 3']").count() == 1


def test_the_bars_are_in_proportion_to_the_bytes(show):
    report = onepass.explain(normalise, X)
    numpy, *ours = show(report.html()).locator(".op-bars i").evaluate_all(BOXES)
    share = sum(box["width"] for box in ours) / numpy["width"]
    assert share == pytest.approx(report.bytes_moved / report.numpy_bytes, abs=0.01)


@pytest.mark.parametrize("function", [normalise, saves])
def test_a_refusal_or_fallback_stands_under_its_line(show, function):
    report = onepass.explain(function, X)
    [finding] = report.refusals or [report.fallback]
    note = source_line(show(report.html()), line_of(function, 2)).locator("xpath=following-sibling::*[1]")
    assert finding.reason in note.inner_text()
    assert note.locator(".op-advice").inner_text()


def test_code_is_shown_on_request(show):
    report = onepass.explain(normalise, X)
    step = show(report.html()).locator(".op-step").first
    code = step.locator("pre").last
    assert not code.is_visible()
    step.locator("summary").first.click()
    step.get_by_text("Generated code").click()
    assert code.is_visible() and code.text_content() == report.kernels[0].code


def test_pointing_at_a_step_dims_other_lines(show):
    page = show(onepass.explain(rank, X, X[0].copy()).html())
    page.locator(".op-library").hover()
    sync_api.expect(source_line(page, line_of(rank, 1))).not_to_have_css("opacity", "1")
    assert style(source_line(page, line_of(rank, 2)), "opacity") == "1"


def test_a_profile_shows_times_and_shares(show, monkeypatch):
    monkeypatch.setattr(explain, "bandwidth", lambda threads, device: 1e10)
    page = show(onepass.explain(normalise, X).profile().html())
    assert page.locator(".op-step .op-share").count() == 2
    assert "measured" in page.locator(".op-summary").inner_text()


@pytest.mark.parametrize("form", ["html", "_repr_html_"])
def test_markup_in_source_and_names_is_only_text(show, tmp_path, form):
    path = tmp_path / "<b id=bold>.py"
    path.write_text(f"def f(d):\n    y = d[{MARKUP!r}] * 2  # {MARKUP}\x0c\u2028\n    return y / y.sum()\n", "utf-8")
    function = runpy.run_path(str(path))["f"]
    function.__name__ = MARKUP
    page = show(getattr(onepass.explain(function, {MARKUP: X}), form)())
    assert page.locator("img, #bold, script").count() == 0 and page.title() != "run"
    assert page.locator(".op-title").text_content() == MARKUP
    assert page.locator(".op-line pre").all_text_contents() == path.read_text("utf-8").split("\n")[:3]
    assert "onerror" in page.locator(".op-array b").first.text_content()


def test_a_long_function_is_shown_only_where_it_works(show, tmp_path):
    path = tmp_path / "long.py"
    path.write_text("def f(x):\n" + "    pass\n" * 50 + "    return x * 2\n")
    page = show(onepass.explain(runpy.run_path(str(path))["f"], X).html())
    assert page.locator(".op-number").all_inner_texts() == ["1", "2", "3", "4", "49", "50", "51", "52"]


@pytest.mark.parametrize("function", [np.exp, eval("lambda x: x / x.sum()"), lambda x: x.T])
def test_a_function_without_source_or_work_has_a_page(show, function):
    assert show(onepass.explain(function, X).html()).locator(".op-title").inner_text() == function.__name__


@pytest.mark.parametrize("arguments", [(tangle, [X + n for n in range(9)]), (smooth, X, 100)], ids=["tangle", "loop"])
def test_nothing_overlaps_or_overflows(show, arguments):
    html = onepass.explain(*arguments).html()
    for width in (360, 800, 1600):
        page = show(html, width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        [frame], boxes = (page.locator(x).evaluate_all(BOXES) for x in (".op-diagram", ".op-node, .op-array"))
        assert all(frame["left"] <= box["left"] and box["right"] <= frame["right"] for box in boxes)
        for a, b in itertools.combinations(boxes, 2):
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )


def is_dark(colour):
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) < 3 * 128


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_system_theme(show, scheme):
    card = show(onepass.explain(normalise, X).html(), scheme=scheme).locator(".op-source")
    assert is_dark(style(card, "backgroundColor")) == (scheme == "dark") != is_dark(style(card, "color"))


def test_in_a_notebook_it_follows_that_theme_and_leaves_the_rest_alone(show):
    host = '<body data-jp-theme-light="false"><div id=host><b>b</b><pre class=k>pre</pre><summary>s</summary></div>'
    looks = "es => es.map(e => ['font', 'color', 'margin', 'display'].map(name => getComputedStyle(e)[name]))"
    before = show(host).locator("body, #host *").evaluate_all(looks)
    page = show(host + onepass.explain(normalise, X)._repr_html_())
    assert page.locator("body, #host *").evaluate_all(looks) == before
    assert is_dark(style(page.locator(".op-source"), "backgroundColor"))
