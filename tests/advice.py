"""Follows the commands and options that errors advise, and fails if one is not accepted."""

import contextlib
import inspect
import io
import re
import shlex
import warnings

import pytest

import tallymark as tm
from tallymark import cli
from tallymark.cli.commands import _OWN_OPTIONS
from tallymark.cli.parser import parse
from tallymark.errors import capture_warnings

COMMAND_MARKER = " The names suggest: "

_SAMPLE_VALUES = {
    "threshold": 0.5,
    "metrics": "mse",
    "encoding": "cp1252",
    "sheet": "1",
    "truth_file": "absent.csv",
    "labels": [0, 1],
}
_USAGE_ERROR = re.compile(r"takes no|has no option|given twice|unrecognized arguments|, not both")


def get_suggested_argv(message):
    program, *argv = shlex.split(message.partition(COMMAND_MARKER)[2])
    assert program == "tallymark"
    return argv


def list_advice(error, passed_options):
    """Each option that the message names and the call did not pass, with a value to try."""
    for name, value in dict.fromkeys(error.options):
        name = (error.option_names or {}).get(name, name)
        current = passed_options.get(name)
        if value is None and (current is None or (isinstance(current, list) and not current)):
            yield name, _SAMPLE_VALUES.get(name, 1), False
        elif value is not None and repr(value) != repr(current):
            yield name, value, True


def assert_accepted(error, name, value, is_exact, next_error):
    """`next_error` came of passing the option. It may have a later cause, but not that option."""
    if next_error is None:
        return
    report = f"{error}\n  Then, with {name}={value!r}:\n{next_error}"
    assert not _USAGE_ERROR.search(str(next_error)), report
    if is_exact:
        assert str(next_error) != str(error), report
        assert (name, value) not in getattr(next_error, "options", ()), report


def catch_input_error(function, *arguments, **options):
    try:
        with capture_warnings(), warnings.catch_warnings(action="ignore"):
            function(*arguments, **options)
    except tm.InputError as error:
        return error
    return None


def _run_command(argv):
    """The `InputError`, the text of a usage error, or None."""
    errors, stderr = [], io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(stderr),
    ):
        patch.setattr(cli, "format_error", lambda error, *_: errors.append(error) or [])
        try:
            status = cli.main(argv)
        except SystemExit:
            status = 2
    return None if status != 2 else errors[0] if errors else stderr.getvalue()


def _remove_option(argv, flag, value=None):
    pairs = (index for index, word in enumerate(argv[:-1]) if word == flag)
    index = next((index for index in pairs if value in (None, argv[index + 1])), None)
    return argv if index is None else argv[:index] + argv[index + 2 :]


def _add_option(argv, arguments, error, name, value):
    """As the command spells it: a flag, or an option of the metric at fault."""
    name = "metric" if name == "metrics" else name
    if name in vars(arguments) or name in ("models", "model_column", "by", "gaps"):
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        return [*_remove_option(argv, flag), flag, *[str(value)] * (not isinstance(value, bool))]
    spec = error.metric or next(iter(arguments.metric), "accuracy")
    setting = ",".join(map(str, value)) if isinstance(value, list) else value
    metric, _, rest = spec.partition(":")
    kept = [
        item for item in re.split(r",(?=\w+=)", rest) if item.partition("=")[0] not in ("", name)
    ]
    new_spec = f"{metric}:{','.join([*kept, f'{name}={setting}'])}"
    return [*_remove_option(argv, "--metric", spec), "--metric", new_spec]


def follow_command_advice(argv, stderr):
    """For a command that was refused. Returns the number of suggestions that were followed."""
    if "-" in argv or "--scheduler" in argv:  # Neither can be repeated.
        return 0
    argv = _remove_option(argv, "--report")
    if COMMAND_MARKER in stderr:
        suggested = _remove_option(get_suggested_argv(stderr), "--report")
        assert (next_error := _run_command(suggested)) is None, f"{stderr}\n{next_error}"
    if not isinstance(error := _run_command(argv), tm.InputError) or not error.options:
        return 0
    if _USAGE_ERROR.search(str(error)):  # It names the options that clash.
        return 0
    arguments = parse(argv)
    passed_options = {
        key: value for key, value in vars(arguments).items() if key not in _OWN_OPTIONS
    }
    advice = list(list_advice(error, passed_options | {"metrics": arguments.metric}))
    for name, value, is_exact in advice:
        next_error = _run_command(_add_option(argv, arguments, error, name, value))
        assert_accepted(error, name, value, is_exact, next_error)
    return len(advice)


def follow_evaluate_advice(evaluate, error, arguments, options):
    """For a call of `evaluate` that raised. The options of its metrics are not its own to take."""
    signature = inspect.signature(evaluate)
    passed_options = signature.bind(*arguments, **options).arguments
    if error.suggested_options:
        assert catch_input_error(evaluate, **passed_options | error.suggested_options) is None
    if _USAGE_ERROR.search(str(error)):
        return
    for name, value, is_exact in list_advice(error, passed_options):
        if name in signature.parameters and name != "scheduler":
            next_error = catch_input_error(evaluate, **passed_options | {name: value})
            assert_accepted(error, name, value, is_exact, next_error)
