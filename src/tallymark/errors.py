"""What Tallymark raises and warns."""

import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import SequenceMatcher
from types import MappingProxyType

from tallymark.messages import Placeholder, format_message, format_python_keyword, list_placeholders

_PACKAGE = os.path.dirname(__file__) + os.sep
_WORD = re.compile(r"[^\W\d_]+|\d+")
_MIN_MISSPELLED_LENGTH, _MIN_SIMILARITY = 4, 0.75
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


class InputError(ValueError):
    """The data, an option or a stored state cannot be used. The message says why."""

    role_names: Mapping[str, str] | None = None
    """What the door that it came through calls the arguments."""
    option_names: Mapping[str, str] | None = None
    """And the options that it has other names for."""
    metric: str | None = None
    """The metric at fault, if the door has several."""
    model: str | None = None
    """The model at fault, in a leaderboard."""
    row: int | None = None
    """The row at fault, from 0 in its batch, frame or file."""

    suggested_options: Mapping[str, str | None] = MappingProxyType({})
    """Column options with which the call is accepted. None means that one must be left out."""
    column_table: Sequence[str] = ()
    """Lines that describe the columns, where no options can be suggested."""

    def __init__(self, message: str) -> None:
        super().__init__(format_message(message))
        self.message = message

    @property
    def options(self) -> list[Placeholder]:
        return list_placeholders(self.message, "option")

    @property
    def roles(self) -> list[str]:
        return [each.name for each in list_placeholders(self.message, "role")]

    def in_words(self, spell: Callable[[Placeholder], str] = format_python_keyword) -> str:
        def own(option: Placeholder) -> str:
            return spell(
                option._replace(name=(self.option_names or {}).get(option.name, option.name))
            )

        return format_message(self.message, own, self.role_names)

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.suggested_options.items())
        message = self.in_words() + (options and f" The names suggest: {options}.")
        message = "\n".join([message, *self.column_table])
        return message if self.model is None else f"In model {self.model!r}: {message}"


class UndefinedMetricWarning(UserWarning):
    """There were rows, but the metric has no value on them."""


def suggest_spelling(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice of which `name` is a misspelling, if exactly one is."""
    words = _WORD.findall(name.lower())
    by_choice = {choice: _WORD.findall(choice.lower()) for choice in choices}
    matches = [x for x, other in by_choice.items() if "".join(other) == "".join(words)]
    matches = matches or [
        choice
        for choice, other in by_choice.items()
        if len(other) == len(words) and all(map(_is_same_word, words, other, strict=True))
    ]
    return f" Did you mean {matches[0]!r}?" if len(matches) == 1 else ""


def _is_same_word(first: str, second: str) -> bool:
    """Up to a typing error. Another number or abbreviation names something else."""
    if first == second or first.isdecimal() or len(second) < _MIN_MISSPELLED_LENGTH:
        return first == second
    is_similar = SequenceMatcher(None, first, second).ratio() >= _MIN_SIMILARITY
    return is_similar and abs(len(first) - len(second)) <= 1


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings of undefined values in a list instead of showing them."""
    messages: list[str] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package: if it is absent, say what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of Tallymark needs {error.name}. In a clone of Tallymark, run: "
            f"pip install '.[{extra}]'",
            name=error.name,
        ) from error


def warn_undefined(message: str) -> None:
    """Warn at the line of the user's code that asked for the value."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    level = 1 + max(
        depth
        for depth, (frame, _) in enumerate(traceback.walk_stack(sys._getframe()), 1)
        if frame.f_code.co_filename.startswith(_PACKAGE)
    )
    warnings.warn(format_message(message), UndefinedMetricWarning, stacklevel=level)
