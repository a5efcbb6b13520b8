"""Each group's gap from its grouping's reference group."""

from collections.abc import Sequence

from tallymark.errors import InputError
from tallymark.evaluation.accumulator import Accumulator, Group, StateKey
from tallymark.evaluation.results import MISSING, ExtremeGap, ResultKey, ResultRow
from tallymark.evaluation.samples import create_samples
from tallymark.io import column_names
from tallymark.uncertainty import group_gaps


def _format_group(group: Group) -> str:
    return ",".join(MISSING if value is None else str(value) for value in group)


def select_reference_groups(found: Accumulator, table: Sequence[ResultRow]) -> dict[int, Group]:
    """For each grouping by number: the one that the user named, if it has that, or its largest."""
    spec, chosen, every = found.spec, {}, list[str]()
    for number, grouping in enumerate(spec.groupings[1:], 1):
        sizes = {row.group: row.rows for row in table if row.grouping is grouping}
        named = [g for g in sizes if _format_group(g) == spec.reference]
        named = named or [
            g for g in sizes if _format_group(g).lower() == str(spec.reference).lower()
        ]
        is_named = spec.reference is not None and len(named) == 1
        chosen[number] = named[0] if is_named else max(sizes, key=sizes.__getitem__)
        every += map(_format_group, sizes)
    taken = {_format_group(group).lower() for group in chosen.values()}
    if spec.reference is not None and spec.reference.lower() not in taken:
        raise InputError(
            f"No group is {spec.reference!r}. They are {column_names.format_names(every, 12)}."
        )
    return chosen


def add_gaps(
    found: Accumulator, table: Sequence[ResultRow]
) -> tuple[list[ResultRow], list[ExtremeGap]]:
    spec, chosen = found.spec, select_reference_groups(found, table)
    numbers = {id(g): k for k, g in enumerate(spec.groupings)}
    samples = {
        (number, each.name): create_samples(found, StateKey(0, number, position))
        for number in chosen
        for position, each in enumerate(spec.measures)
        if each.metric.is_scalar
    }
    defined = (sum(x.value == x.value for x in own.values()) for own in samples.values())
    tests = max(sum(max(count - 1, 0) for count in defined), 1)
    estimates = {
        key: {code: group_gaps.estimate_among(sample, tests) for code, sample in own.items()}
        for key, own in samples.items()
    }
    results = []
    for row in table:
        if (key := (number := numbers[id(row.grouping)], row.metric)) in estimates:
            own, other = (
                estimates[key].get(found.groups[number][group])
                for group in (row.group, chosen[number])
            )
            is_reference = row.group == chosen[number]
            gap = (
                group_gaps.compute_gap(own, other, tests) if own and other else group_gaps.UNDEFINED
            )
            is_own = is_reference and gap is not group_gaps.UNDEFINED
            row = row._replace(gap=group_gaps.NO_GAP if is_own else gap, is_reference=is_reference)
        results.append(row)

    extremes = []
    for (number, metric), by_code in estimates.items() if spec.reference is None else ():
        groups = {code: group for group, code in found.groups[number].items()}
        values = {code: estimate.interval.value for code, estimate in by_code.items()}
        codes = sorted(
            (code for code in values if values[code] == values[code]), key=values.__getitem__
        )
        pairs = ((codes[0], codes[-1], True), (codes[-1], codes[0], False)) if codes[1:] else ()
        for code, opposite, is_lowest in pairs:
            result_key = ResultKey(
                spec.models[0], spec.groupings[number].columns, groups[code], metric
            )
            gap = group_gaps.compute_gap(by_code[code], by_code[opposite], tests)
            extremes.append(ExtremeGap(result_key, is_lowest, gap))
    return results, extremes
