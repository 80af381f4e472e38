"""The manual's links lead somewhere, its reference is complete, and its guides run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuboost

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(path):
    return path.read_text(encoding="utf-8")


def links(text):
    """The file and the anchor of each relative link. Either may be empty."""
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text))
    targets = re.findall(r"\]\(([^)]+)\)", prose)
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)$", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


def guides():
    """The pages that the README lists as guides."""
    section = read(README).partition("### Guides")[2].partition("\n#")[0]
    return [ROOT / file for file, _ in links(section)]


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name)
def test_links_resolve(page):
    targets = [(page.parent / (file or page.name), anchor) for file, anchor in links(read(page))]
    assert [target for target in targets if not resolves(*target)] == []


def test_pages_that_the_code_names_exist():
    named = {
        mention
        for folder in ["gpuboost", "kernels", "benchmarks", "examples", "tests"]
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".py", ".cu", ".cuh"}
        for mention in re.findall(r"(docs/[\w-]+\.md)(?:#([\w-]+))?", read(path))
    }
    assert named
    assert [(file, anchor) for file, anchor in named if not resolves(ROOT / file, anchor)] == []


def test_the_readme_lists_every_page():
    assert set(DOCS) - {ROOT / file for file, _ in links(read(README))} == set()
    assert guides()[0].name == "getting-started.md"


def test_the_api_reference_has_every_public_name():
    documented = set(re.findall(r"`(\w+)[`(.]", read(ROOT / "docs/api.md")))
    assert set(gpuboost.__all__) - documented == set()


@pytest.mark.slow
@pytest.mark.parametrize("page", guides(), ids=lambda page: page.name)
def test_a_guide_runs_as_written(page, tmp_path):
    blocks = [code for language, code in FENCED.findall(read(page)) if language == "python"]
    assert blocks
    script = tmp_path / "guide.py"
    script.write_text("\n".join(blocks), encoding="utf-8")
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "MPLBACKEND": "agg"}
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
