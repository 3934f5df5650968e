"""The vignettes and the docs' examples run, their links resolve, and their pages are current."""

import importlib.util
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import penreg
import penreg.sklearn

ROOT = Path(__file__).parents[1]
MANUAL = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/reference/*.md")),
]
MOST_WORDS = 3000
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

spec = importlib.util.spec_from_file_location("render", ROOT / "vignettes" / "render.py")
render = importlib.util.module_from_spec(spec)
spec.loader.exec_module(render)
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted(render.PAGES.glob("*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return [code for language, code in FENCED.findall(read(page)) if language == "python"]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def without_output(text):
    return FENCED.sub(lambda block: "(output)" if block[1] == "text" else block[0], text)


@pytest.mark.parametrize("script", render.SCRIPTS, ids=name_of)
def test_a_vignette_runs_and_its_page_has_its_prose_and_code(script):
    text, figures = render.render(script)

    assert figures
    # The last digits of some output depend on the machine.
    committed = without_output(read(render.PAGES / f"{script.stem}.md"))
    assert committed == without_output(text), "Run python vignettes/render.py"


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=name_of)
def test_the_examples_of_a_page_run_in_order(page):
    namespace = {"__name__": "__main__"}
    for code in examples(page):
        render.run(code, namespace)


def test_the_readme_shows_what_its_example_prints():
    assert read(ROOT / "README.md") == render.render_readme()[0], "Run python vignettes/render.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", read(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or anchor and anchor not in anchors(target):
            broken.append(link)

    assert not broken


def test_the_site_fails_to_build_on_each_kind_of_broken_link(tmp_path):
    pytest.importorskip("myst_parser")
    broken = ["docs/gone.md", "docs/page.md#lost", "#nowhere", "vignettes/absent.py"]
    links = "\n\n".join(f"[text]({link})" for link in [*broken, "docs/page.md#a-part"])
    menu = "| Manual | Answers |\n|---|---|\n| [Page](docs/page.md) | All |\n"
    (tmp_path / "README.md").write_text(f"# Top\n\n{menu}\n{links}\n\n![figure](missing.png)\n")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "page.md").write_text("# Page\n\n## A part\n")

    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", ROOT / "docs", ".", "site"]
    build = subprocess.run(command, capture_output=True, text=True)

    assert build.returncode
    named = re.findall("gone|lost|nowhere|absent|missing.png|a-part", build.stderr)
    assert set(named) == {"gone", "lost", "nowhere", "absent", "missing.png"}


def test_no_page_is_long():
    lengths = {name_of(page): len(read(page).split()) for page in PAGES}

    assert not {page: words for page, words in lengths.items() if words > MOST_WORDS}


def test_the_readme_links_to_every_page():
    text = read(ROOT / "README.md")

    assert not [page for page in (ROOT / "docs").rglob("*.md") if f"({name_of(page)})" not in text]


def public_names(thing):
    """Yield the names of its arguments and, for a class, of its members and their arguments."""
    if inspect.isfunction(thing):
        yield from inspect.signature(thing).parameters
    elif inspect.isclass(thing):
        for name, member in vars(thing).items():
            if not name.startswith("_"):
                yield from [name, *public_names(member)]


def test_the_interface_page_has_every_public_name_and_argument():
    names = {*penreg.__all__, *penreg.simulate.__all__, *penreg.sklearn.__all__}
    names |= set(penreg.sklearn.PenalizedRegressor().get_params())
    for thing in (
        *(penreg.fit, penreg.fit_xy, penreg.load, penreg.plot_coef, penreg.learning_curve),
        *(penreg.Path, penreg.CrossValidation, penreg.Model, penreg.LearningCurve),
        *(penreg.Path.__base__, penreg.Stability, penreg.Inference),
        *(getattr(penreg.simulate, name) for name in penreg.simulate.__all__),
    ):
        names |= set(public_names(thing))
    code = re.findall(r"`([^`]+)`", FENCED.sub("", read(ROOT / "docs" / "interface.md")))

    assert names - set(re.findall(r"\w+", " ".join(code))) == {"self"}
