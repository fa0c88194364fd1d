"""Every Python snippet of the manual runs, and every link within it leads somewhere."""

import re
from pathlib import Path

import pytest

import guiderail
from tests.conftest import SMOLLM

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_VLLM = re.compile(r'^(from|import) (vllm|openai|tensorrt_llm)|^[^#]*engine="vllm"', re.MULTILINE)
NEEDS_MODEL = re.compile(r"LLM\(|from_pretrained\(")


def snippets_of(page):
    """Those that need a host are left to that host's tests."""
    snippets = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [snippet for snippet in snippets if not any(map(NEEDS_VLLM.search, snippet.splitlines()))]


def case_of(page):
    needs_model = any(map(NEEDS_MODEL.search, snippets_of(page)))
    return pytest.param(page, id=page.name, marks=[pytest.mark.model] if needs_model else [])


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES if snippets_of(page)])
def test_the_snippets_run(page, request, monkeypatch, tmp_path):
    def load_once(model):
        assert model == SMOLLM
        return request.getfixturevalue("smollm")

    if any("LLM(" in snippet for snippet in snippets_of(page)):
        load_once(SMOLLM)
    monkeypatch.setattr(guiderail, "LLM", load_once)
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in snippets_of(page):
        exec(compile(snippet, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
