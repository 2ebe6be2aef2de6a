"""The examples in the README and the guide run, and their links resolve."""

import re

import pytest

from tests.doc_pages import PAGES, ROOT, find_code_blocks, parametrize_pages, run_code_blocks

LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
CODE_FENCE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", CODE_FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_broken_links(page):
    return [
        match[0]
        for match in LINK.finditer(CODE_FENCE.sub("", page.read_text()))
        if not (target := page.parent / (match[1] or page.name)).exists()
        or (match[2] and match[2] not in find_anchors(target))
    ]


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "python", "pycon")])
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(page, "python", "pycon")


@parametrize_pages(PAGES)
def test_page_links_resolve(page):
    assert find_broken_links(page) == []


def test_find_broken_links_reports_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[](#a-b) [](page.md#c) [](other.md)")
    assert find_broken_links(page) == ["](page.md#c)", "](other.md)"]


@parametrize_pages([page for page in PAGES if page.parent != ROOT])
def test_page_links_stay_inside_site(page):
    targets = [(page.parent / path).resolve() for path, _ in LINK.findall(page.read_text())]
    assert [target for target in targets if not target.is_relative_to(ROOT / "docs")] == []


@pytest.mark.parametrize("page", sorted((ROOT / "docs").rglob("*.md")), ids=lambda page: page.name)
def test_page_is_in_site_navigation(page):
    assert f"- {page.relative_to(ROOT / 'docs')}\n" in (ROOT / "mkdocs.yml").read_text()
