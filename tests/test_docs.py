"""Runs the manual's sh and python blocks: first the README and the page on designs, then each other page in a copy of
the folder that those two leave.
"""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import study
from study.cli import main

ROOT = Path(__file__).parents[1]
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs" / "designs.md"]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|yaml|r)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(page, already_run=()):
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|yaml|R))\n", code):  # the whole of a file
            Path(named[1]).write_text(code, encoding="utf-8")
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for words in commands(code) if language == "sh" else ():
            assert words[0] == "study"
            if words not in already_run:
                assert main(words[1:]) == 0, shlex.join(words)


@pytest.fixture(scope="module")
def after_first_pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "examples", folder / "examples")
    with chdir(folder):
        for page in FIRST_PAGES:
            follow(page)
    return folder


@pytest.mark.slow
def test_the_readmes_commands_leave_their_reports(after_first_pages):
    for report in ("first.html", "seals/report.html", "nests/report.html", "plan/report.html"):
        assert (after_first_pages / report).is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p not in (*FIRST_PAGES, TUTORIAL) and blocks(p)], ids=lambda page: page.stem
)
def test_commands_work(page, after_first_pages, tmp_path):
    in_readme = [words for kind, code in blocks(ROOT / "README.md") if kind == "sh" for words in commands(code)]
    # The page on planning writes a plan of its own to the same folder.
    with chdir(shutil.copytree(after_first_pages, tmp_path / "work", ignore=shutil.ignore_patterns("plan"))):
        follow(page, already_run=in_readme)


@pytest.mark.slow
def test_the_tutorial_works_and_ml_agrees_with_lme4_in_every_replicate(tmp_path, monkeypatch, lme4):
    monkeypatch.chdir(tmp_path)
    follow(TUTORIAL)
    rows = study.export("trial.zarr").set_index(["method", "effect", "replicate"])
    ours, theirs = rows.loc["ml"], rows.loc["lme4"]
    assert len(ours) == len(theirs) == 500
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 1e-3 * theirs["sd"]).all()
    assert ((ours[["sd", "p_value"]] - theirs[["sd", "p_value"]]).abs() < 1e-3).all(axis=None)
    assert Path("power.pdf").is_file() and Path("plan/plan.csv").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_are_the_same_in_every_shell(page):
    """zsh expands brackets and, at a prompt, knows no comments. PowerShell does not continue a line at a backslash."""
    found = re.findall(r"^```(?:sh|console)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    unquoted = re.sub(r'"[^"$`\\!\n]*"', "", "".join(found))
    assert found or page.name == "architecture.md"
    assert re.findall(r"[^\w\s./:=-]", unquoted) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
