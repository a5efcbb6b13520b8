"""The manual's examples run, and what is generated is current."""

import doctest
import re
import shlex

import pytest

import tallymark as tm
from tallymark.cli import main
from tallymark.metrics.catalog import METRICS
from tests.support import ROOT, run_python
from tools.generate import generated

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_examples(text, name):
    test = doctest.DocTestParser().get_doctest(text.replace("```", "\n"), {"tm": tm}, name, name, 0)
    return doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(
        test
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    assert run_examples(page.read_text(encoding="utf-8"), page.name).failed == 0


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_has_an_example_that_runs(name):
    outcome = run_examples(METRICS[name].__doc__, name)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_print_what_is_shown_and_links_lead_somewhere(page, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")
    for command, shown in re.findall(r"```console\n\$ tallymark (.*?)\n(.*?)```", text, re.S):
        assert main(shlex.split(command)) == 0
        assert capsys.readouterr().out == shown
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_generated_files_are_current():
    for path, text in generated().items():
        assert path.read_text(encoding="utf-8") == text, "run `make generate`"


def test_the_linear_classifier_learns():
    printed = run_python(ROOT / "examples/train_linear_classifier.py")
    assert printed == "accuracy before training: 0.08\naccuracy after training: 1.0"
