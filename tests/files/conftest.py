import functools
import json
from typing import NamedTuple

import pytest

import tallymark as tm
from tallymark.cli import main
from tests.advice import follow_command_advice, follow_evaluate_advice


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert (self.status, self.out) == (2, "")
        line, *column_table = self.err.splitlines()
        assert not column_table or column_table[0].split() == ["#", "column", "type", "example"]
        return line


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _follow_advice_of_evaluate(monkeypatch):
    evaluate = tm.evaluate

    @functools.wraps(evaluate)
    def evaluate_and_follow(*arguments, **options):
        try:
            return evaluate(*arguments, **options)
        except tm.InputError as error:
            follow_evaluate_advice(evaluate, error, arguments, options)
            raise

    monkeypatch.setattr(tm, "evaluate", evaluate_and_follow)


@pytest.fixture
def command(capsys):
    """Run the command. If it is refused, all that its message advises must be accepted."""

    def run(*arguments):
        argv = [str(argument) for argument in arguments]
        result = Run(main(argv), *capsys.readouterr())
        if result.status == 2:
            follow_command_advice(argv, result.err)
        return result

    return run


@pytest.fixture
def score(command, tmp_path):
    """Run `tallymark score` for JSON, on a file with this text."""

    def run(text, *arguments, name="p.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return command("score", name, "--format", "json", *arguments)

    return run
