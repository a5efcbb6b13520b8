"""Which options of `evaluate` cannot go together, since one of them would be ignored."""

from collections.abc import Sequence, Sized

from tallymark.analysis.requirements import Requirement
from tallymark.analysis.worst_rows import MOST_ROWS
from tallymark.errors import InputError
from tallymark.messages import mark_option
from tallymark.metrics.options import require

_EXCLUDES = {
    "value": (
        "gives each row's score",
        "truth truth_file pred scores confidence task pos_label models",
    ),
    "models": ("names the models", "against pred scores confidence model_column"),
    "leaderboard": ("ranks its models on all the rows", "against by each gaps slices worst"),
    "unit": ("scores whole units", "slices worst"),
    "higher_is_better": ("gives the direction", "lower_is_better"),
    "fold": ("takes whole folds as its units", "cluster time"),
}
_NEEDS = {
    "run": "model_column",
    "lower_is_better": "value",
    "higher_is_better": "value",
    "reference": "gaps",
    "depth": "slices",
    "min_rows": "slices",
}


def check(**options: object) -> None:
    given = {name for name, value in options.items() if _is_passed(value)}
    for option, (why, others) in _EXCLUDES.items():
        if option in given and (clashes := given.intersection(others.split())):
            name = "A leaderboard" if option == "leaderboard" else mark_option(option)
            raise InputError(f"{name} {why}, so it takes no {mark_option(min(clashes))}.")
    for option, needed in _NEEDS.items():
        if option in given and needed not in given:
            raise InputError(f"{mark_option(option)} needs {mark_option(needed)}.")


def check_compared(option: str, columns: Sized, has_other_source: bool) -> None:
    """For an option that names the columns of a comparison."""
    require(
        len(columns) == 2,
        f"{mark_option(option)} takes two columns, not {len(columns)}. For more, make a "
        "leaderboard.",
    )
    require(
        not has_other_source, f"{mark_option(option)} names both models, so it takes no other file."
    )


def check_diagnosis(
    requirements: Sequence[Requirement], has_gaps: bool, worst: int | None, is_comparison: bool,
    *groupings: object,
) -> None:  # fmt: skip
    advice = f"{mark_option('by')} or {mark_option('each')}"
    if not any(map(_is_passed, groupings)):
        for each in (each for each in requirements if each.is_of_groups):
            raise InputError(f"{each.text!r} is of groups, so it needs {advice}.")
        require(not has_gaps, f"{mark_option('gaps', True)} needs {advice}.")
    require(
        not (is_comparison and (has_gaps or any(each.field for each in requirements))),
        "A comparison has no gaps, and no interval of one model: score that model alone.",
    )
    is_count = worst is None or (isinstance(worst, int) and 1 <= worst <= MOST_ROWS)
    require(is_count, f"{mark_option('worst')} must be from 1 to {MOST_ROWS:,}, not {worst}.")


def _is_passed(value: object) -> bool:
    is_empty = isinstance(value, list | tuple) and not value
    return not (value is None or value is False or is_empty)
