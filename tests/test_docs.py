"""The examples in the README, the manual and the docstrings run, and links lead somewhere."""

import doctest
import importlib
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxsample as js

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [
    path for path in sorted(ROOT.glob("jaxsample/**/*.py")) if ">>>" in path.read_text("utf-8")
]


def python_blocks(page):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text("utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name == "README.md" else pytest.mark.slow)
        for page in PAGES
        if any(python_blocks(page))
    ],
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), names)
    plt.close("all")
    assert "js" in names


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_examples_in_docstrings_hold(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    results = doctest.testmod(importlib.import_module(".".join(parts).removesuffix(".__init__")))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


@pytest.mark.parametrize("package", [js, js.lda, js.mcmc], ids=lambda p: p.__name__)
def test_every_public_function_is_in_the_benchmark_of_calls(package):
    timed = re.findall(r"\w+", (ROOT / "benchmarks" / "runtime" / "calls.py").read_text("utf-8"))
    functions = {name for name in package.__all__ if name.islower()}
    assert functions - set(timed) == set()


@pytest.mark.parametrize("package", [js, js.lda, js.mcmc, js.plot], ids=lambda p: p.__name__)
def test_the_api_page_names_everything_public(package):
    listed = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(package.__all__) - set(listed) == set()
