"""Options and roles inside a message, which each door puts in its own terms.

Python says `nan_policy='omit'` where the command says `--nan-policy omit`. A message therefore
holds marks, between NUL characters, and is worded only when it is shown.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

type Setting = str | float | None

_MARK = re.compile("\0(option|role)(\\[[^\0]*\\])\0")


class Placeholder(NamedTuple):
    name: str
    value: Setting = None


def mark_option(name: str, value: Setting = None) -> str:
    """The mark of an option, and of a value for it."""
    return f"\0option{json.dumps([name, value])}\0"


def mark_argument(name: str) -> str:
    """The mark of an argument, by its name in Python."""
    return f"\0role{json.dumps([name])}\0"


TRUTH, PREDICTION, WEIGHT = map(mark_argument, ("y_true", "y_pred", "sample_weight"))


def format_python_keyword(option: Placeholder) -> str:
    return f"{option.name}={'' if option.value is None else repr(option.value)}"


def list_placeholders(message: str, kind: str) -> list[Placeholder]:
    return [
        Placeholder(*json.loads(fields)) for own, fields in _MARK.findall(message) if own == kind
    ]


def format_message(
    message: str,
    spell: Callable[[Placeholder], str] = format_python_keyword,
    roles: Mapping[str, str] | None = None,
) -> str:
    def word(mark: re.Match[str]) -> str:
        found = Placeholder(*json.loads(mark[2]))
        return spell(found) if mark[1] == "option" else (roles or {}).get(found.name, found.name)

    return _MARK.sub(word, message)
