"""Every snippet of the manual runs, page by page, and every link leads somewhere."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, invoke, nanoevents, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_TRAINING = ("training.md", "onnx.md")


def snippets(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def run_page(page, folder, events=ROOT / "examples" / "ttbar.root"):
    (folder / "examples").mkdir()
    shutil.copy(events, folder / "examples" / "ttbar.root")
    namespace, output = {"events": nanoevents(events)}, ""
    for language, code in snippets(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language == "toml":
            from ttonnx.training.recipe import load_recipe

            (folder / "snippet.toml").write_text(code)
            load_recipe(folder / "snippet.toml")
        else:
            assert language == "sh"
            # The README's two set-up commands are run by .ci/run.
            for line in (line for line in code.splitlines() if "python3 -m venv" not in line):
                program, *arguments = shlex.split(line)
                assert program == "ttonnx"
                output += invoke(*arguments)
    return output


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    if page.name in NEEDS_TRAINING:
        pytest.importorskip("tensorflow")
    monkeypatch.chdir(tmp_path)
    run_page(page, tmp_path)


def test_the_tutorial_runs_on_real_nanoaod(tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.chdir(tmp_path)
    output = run_page(ROOT / "docs" / "training.md", tmp_path, shared("real/nano_tt_v12.root"))
    assert "kept 51" in output
    assert "tau_jets 5" in output
    assert "Matched events: 29" in output


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "models").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]
