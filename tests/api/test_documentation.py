"""The README and the manual run as printed, and every public name is documented."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser

import convexlearn as cl

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MEMBERS = {
    f"{module.__name__}.{name}": member
    for module in (cl, cl.constraints, cl.plot, cl.testing, cl.theory)
    for name in module.__all__
    if callable(member := getattr(module, name)) or inspect.ismodule(member)
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, capsys):
    """A `text` block is the output of the `python` block before it. `...` matches any text."""
    outputs = []

    def run_example(example):
        # The blank lines make a traceback give the page's own line numbers.
        exec(compile("\n" * example.line + example.parsed, page, "exec"), example.namespace)
        outputs.append(capsys.readouterr().out)

    def check_output(example):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        if not doctest.OutputChecker().check_output(example.parsed, outputs[-1], flags):
            return f"The example printed:\n{outputs[-1]}"

    document = Sybil([CodeBlockParser("python", run_example), CodeBlockParser("text", check_output)]).parse(
        page
    )
    document.namespace["__name__"] = "__main__"
    for example in document.examples():
        example.evaluate()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", PUBLIC_MEMBERS)
def test_a_public_name_has_a_numpy_style_docstring(name):
    member = PUBLIC_MEMBERS[name]
    assert member.__doc__
    # A malformed section warns, and warnings are errors.
    parsed = NumpyDocString(inspect.cleandoc(member.__doc__))
    assert parsed["Summary"]
    if parsed["Parameters"]:
        documented_parameters = {
            word.strip("* ") for entry in parsed["Parameters"] for word in entry.name.split(",")
        }
        assert documented_parameters == set(inspect.signature(member).parameters)


@pytest.mark.parametrize("name", [name for name, member in PUBLIC_MEMBERS.items() if inspect.isclass(member)])
def test_public_methods_have_docstrings(name):
    own_bases = [base for base in PUBLIC_MEMBERS[name].__mro__ if base.__module__.startswith("convexlearn")]
    members = {
        key: getattr(PUBLIC_MEMBERS[name], key) for base in own_bases for key in vars(base) if key[0] != "_"
    }
    routines = {key: m for key, m in members.items() if inspect.isroutine(m) or isinstance(m, property)}
    assert [key for key, routine in routines.items() if not inspect.getdoc(routine)] == []
