"""Options, declared as annotated class attributes and checked against their annotations."""

import inspect
import math
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, field
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

from tallymark.errors import InputError, suggest_spelling

REQUIRED: Any = inspect.Parameter.empty
_UNFIT = object()


class Option(NamedTuple):
    annotation: Any
    default: Any
    positional: bool = False


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Configured:
    """Like a frozen dataclass with keyword-only fields, at a fraction of the import time."""

    declared: ClassVar[dict[str, Option]] = {}
    foreign_options: ClassVar[Mapping[str, str]] = {}
    """What to do in place of options that other libraries have."""
    _options: dict[str, Any]

    def __init_subclass__(cls) -> None:
        cls.declared = {}
        for base in reversed(cls.__bases__):
            cls.declared |= getattr(base, "declared", {})
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if not name.startswith("_") and "ClassVar" not in repr(annotation):
                annotation, default = (
                    _expand_type_aliases(annotation),
                    cls.__dict__.get(name, REQUIRED),
                )
                if isinstance(default, Field):
                    required = default.default is field().default
                    option = Option(annotation, REQUIRED if required else default.default, True)
                else:
                    option = Option(annotation, default)
                cls.declared[name] = option
                setattr(cls, name, property(attrgetter(f"_option_{name}")))
        has_own = "__init__" in cls.__dict__
        signature = None if has_own else inspect.Signature(list_parameters(cls.declared))
        cls.__signature__ = signature  # type: ignore[attr-defined]

    def _configure(self, arguments: tuple[Any, ...], given: dict[str, Any]) -> None:
        owner, declared = type(self).__name__, self.declared
        positional = [
            p.name for p in list_parameters(declared) if p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        if len(arguments) > len(positional) or given.keys() & positional[: len(arguments)]:
            raise TypeError(f"{owner} takes ({', '.join(positional)}), then options by keyword.")
        given = dict(zip(positional, arguments, strict=False)) | given
        for name in given.keys() - declared.keys():
            advice = (
                f" {self.foreign_options[name]}"
                if name in self.foreign_options
                else suggest_spelling(name, declared)
            )
            raise TypeError(f"{owner} has no option {name!r}.{advice}")
        self._options = {}
        for name, option in declared.items():
            if name in given:
                self._set_option(name, _validate_option(name, given[name], option.annotation))
            elif option.default is REQUIRED:
                raise TypeError(f"{owner} needs the option {name}=.")
            else:
                self._set_option(name, option.default)

    def _set_option(self, name: str, value: Any) -> None:
        self._options[name] = value
        setattr(self, f"_option_{name}", value)

    def changed_options(self) -> dict[str, Any]:
        """The options that differ from their defaults, in the order of their declaration."""
        return {
            name: value
            for name, value in self._options.items()
            if repr(value) != repr(self.declared[name].default)
        }


def _expand_type_aliases(annotation: Any) -> Any:
    """With each alias replaced by what it stands for."""
    if isinstance(annotation, typing.TypeAliasType):
        return _expand_type_aliases(annotation.__value__)
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, Sequence):
        return origin[*map(_expand_type_aliases, members)]
    return annotation


def list_parameters(declared: dict[str, Option]) -> list[inspect.Parameter]:
    listed = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if option.positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=option.annotation,
        )
        for name, option in declared.items()
    ]
    return sorted(listed, key=lambda p: (p.kind, p.default is not REQUIRED))


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def _validate_option(name: str, value: Any, annotation: Any) -> Any:
    fitted = _fit(value, annotation)
    if fitted is _UNFIT:
        raise InputError(f"{name} must be {describe(annotation)}, not {value!r}.")
    return fitted


def _fit(value: Any, annotation: Any) -> Any:
    """`value` as a plain, hashable Python value of the annotated type."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        fits = (_fit(value, member) for member in members)
        return next((fit for fit in fits if fit is not _UNFIT), _UNFIT)
    if annotation is Any or (origin or annotation) not in _PLAIN:
        return value
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if origin is Literal:
        return value if isinstance(value, str) and value in members else _UNFIT
    if origin is Sequence:
        if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
            return _UNFIT
        items = tuple(_fit(item, members[0]) for item in value)
        return _UNFIT if not items or any(item is _UNFIT for item in items) else items
    if annotation in (int, float):
        is_number = isinstance(value, Integral if annotation is int else Real)
        return annotation(value) if is_number and not isinstance(value, bool) else _UNFIT
    return value if isinstance(value, annotation) else _UNFIT


_PLAIN: dict[Any, str] = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "text",
    types.NoneType: "None",
    Literal: "",
    Sequence: "a list that is not empty",
}


def describe(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, members))
    if origin is typing.Union:
        return " or ".join(map(describe, members))
    return _PLAIN.get(origin or annotation, "any value")


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
