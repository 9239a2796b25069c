"""The manual's links resolve, its scenarios load, and its generated page is up to date."""

import re
import runpy
import tomllib

import pytest

from infantsim.config.loader import load_scenario
from infantsim.materials.language import load_language
from infantsim.registry import ProbeRef
from infantsim.seeds import generator
from support.corpus_files import write_text
from support.manual_pages import (
    CODE_BLOCK_PATTERN,
    PAGES,
    ROOT,
    get_code_blocks,
    read_page,
    write_example_inputs,
)

LANGUAGE_PAGE = "docs/reference/language.md"


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", read_page(page))


def iter_links(page):
    """Yield each relative link as (path, anchor)."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


def get_anchors(page):
    """Return the heading anchors, following GitHub's rules."""
    titles = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    broken = [
        (path, anchor)
        for path, anchor in iter_links(page)
        if not path.exists() or (anchor and anchor not in get_anchors(path))
    ]
    assert broken == []


def test_all_pages_are_reachable_from_readme():
    listed = {path for path, _ in iter_links("README.md") if path.suffix == ".md"}
    assert listed >= set(ROOT.glob("docs/*.md"))
    reached = listed | {path for page in listed for path, _ in iter_links(page)}
    assert set(ROOT.glob("docs/reference/*.md")) - reached == set()


def test_pages_referenced_in_source_exist():
    sources = [
        path for top in ("infantsim", "environments", "learners") for path in (ROOT / top).rglob("*.py")
    ]
    texts = [path.read_text("utf-8") for path in [*sources, *ROOT.glob("scenarios/*.toml")]]
    referenced_pages = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert referenced_pages and referenced_pages <= set(PAGES)


def test_scenario_keys_page_matches_generator():
    generated_text = runpy.run_path(str(ROOT / "docs" / "make_keys.py"))["render_page"]()
    assert read_page("docs/scenario-keys.md") == generated_text, "Run `make docs`."
    assert '| `unattended` | `"random"` | "random", "scene" or "nothing" | ' in generated_text
    assert "| `sample` | `1.0` | a number above 0 up to 1 |" in generated_text
    assert "| `talkers` | all others | `8` |" in generated_text


def test_probes_page_lists_all_builtin_probes():
    first_cells = re.findall(r"^\|([^|]+)", read_page("docs/probes.md"), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(ProbeRef.list_builtin_names())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_example_inputs(tmp_path_factory.mktemp("manual"))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(block.text, id=f"{page} {block_number}")
        for page in PAGES
        if page != LANGUAGE_PAGE
        for block_number, block in enumerate(get_code_blocks(page, "toml"), 1)
    ],
)
def test_toml_example_loads_as_scenario(directory, text):
    study = load_scenario(write_text(directory / "printed.toml", text))
    assert study.document == tomllib.loads(text) and study.simulations


def test_language_example_generates_expected_utterances(tmp_path):
    *_, description, nouns, grammar = get_code_blocks(LANGUAGE_PAGE, "toml", "csv", "text")
    for name, block in {"language.toml": description, "nouns.csv": nouns, "lines.txt": grammar}.items():
        write_text(tmp_path / name, block.text)
    spanish = load_language(str(tmp_path))
    lines = {
        spanish.say(generator(i), register="child", age_months=12, naming=("dog",)).text for i in range(40)
    }
    assert {"Mira al perro.", "¿Dónde está el perro?"} <= lines
