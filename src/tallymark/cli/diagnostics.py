"""Errors, warnings and notes in the command's own terms."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence

from tallymark.errors import InputError
from tallymark.messages import Placeholder, format_message
from tallymark.report.formatting import escape_control_characters


def print_stderr(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def format_cli_message(message: str, arguments: Namespace) -> str:
    return format_message(message, _create_flag_formatter(arguments, "NAME"))


def _create_flag_formatter(arguments: Namespace, metric: str) -> Callable[[Placeholder], str]:
    def spell(option: Placeholder) -> str:
        name, value = "metric" if option.name == "metrics" else option.name, option.value
        if not hasattr(arguments, name) and name != "models":  # It is one of a metric's own.
            setting = (
                "..." if value is None else str(value).lower() if isinstance(value, bool) else value
            )
            return f"--metric {metric}{',' if ':' in metric else ':'}{name}={setting}"
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        return (
            flag
            if value is None or isinstance(value, bool)
            else f"{flag} {shlex.quote(str(value))}"
        )

    return spell


def format_error(error: InputError, arguments: Namespace, argv: Sequence[str]) -> list[str]:
    """The lines for stderr."""
    message = error.in_words(_create_flag_formatter(arguments, error.metric or "NAME"))
    if error.suggested_options:
        command = _replace_options(argv, error.suggested_options)
        message += f" The names suggest: {shlex.join(['tallymark', *command])}"
    return [f"tallymark: {message}", *error.column_table]


def _replace_options(argv: Sequence[str], options: Mapping[str, str | None]) -> list[str]:
    end = argv.index("--") if "--" in argv else len(argv)
    words, remaining = [], iter(argv[:end])
    for word in remaining:
        flag, equals, _ = word.partition("=")
        # argparse takes abbreviations.
        if not (flag.startswith("--") and any(name.startswith(flag[2:]) for name in options)):
            words.append(word)
        elif not equals:
            next(remaining)
    for name, value in options.items():
        if value is not None:
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    return [*words, *argv[end:]]
