"""Pairing the rows of tables, by position or by id, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import polars as pl

from tallymark.errors import InputError
from tallymark.io import spill
from tallymark.io.parsing import normalize_keys
from tallymark.io.partition import Frames
from tallymark.messages import mark_option

_KEY = "\0key"
_MOST_PROBLEMS = 8


class JoinInput(NamedTuple):
    name: str
    frames: Frames
    ids: Sequence[str]
    may_lack_rows: bool = False


def _build_keys(frame: pl.DataFrame, ids: Sequence[str], are_integers: bool) -> pl.Series:
    if are_integers:
        return frame[ids[0]].cast(pl.Int64)
    texts = [normalize_keys(frame[name]) for name in ids]
    return (
        texts[0] if len(ids) == 1 else pl.select(pl.concat_str(texts, separator="\0")).to_series()
    )


def _format_key(key: str | int | None) -> str:
    return ", ".join(map(repr, ("" if key is None else str(key)).split("\0")))


def join_by_position(left: JoinInput, right: JoinInput, can_use_ids: bool = True) -> Frames:
    """If both sides have ids, they must agree."""
    first, second, done = next(left.frames, None), next(right.frames, None), 0
    while first is not None and second is not None:
        rows = min(first.height, second.height)
        both = first[:rows].hstack(second[:rows])
        if left.ids and right.ids:
            ours, theirs = (_build_keys(both, side.ids, False) for side in (left, right))
            for row in ours.ne_missing(theirs).arg_true().head(1):
                raise InputError(
                    f"Row {done + row + 1:,} has the id {_format_key(ours[row])} in {left.name} "
                    f"and {_format_key(theirs[row])} in {right.name}. Pass {mark_option('id')} to "
                    f"pair rows by id, or {mark_option('by_position', True)} to overrule this."
                )
        yield both
        done += rows
        first = first[rows:] if rows < first.height else next(left.frames, None)
        second = second[rows:] if rows < second.height else next(right.frames, None)
    totals = [
        done + (0 if held is None else held.height + sum(rest.height for rest in side.frames))
        for held, side in ((first, left), (second, right))
    ]
    if totals[0] != totals[1]:
        raise InputError(
            f"{left.name} has {totals[0]:,} rows and {right.name} has {totals[1]:,}, so they "
            "cannot be paired by position."
            + f" If they have ids, pass {mark_option('id')}."
            * can_use_ids
        )


def join_all_by_position(sides: Sequence[JoinInput]) -> JoinInput:
    if len(sides) == 1:
        return sides[0]
    left, right = (
        join_all_by_position(sides[: len(sides) // 2]),
        join_all_by_position(sides[len(sides) // 2 :]),
    )
    named = left if left.ids or not right.ids else right
    return JoinInput(left.name, join_by_position(left, right), named.ids)


def join_by_id(sides: Sequence[JoinInput], are_integers: bool, size: int, scratch: str) -> Frames:
    """Every id must be on each side once, or at most once if it `may_lack_rows`.

    After a problem it only goes on counting.
    """
    problems: Counter[str] = Counter()
    examples: dict[str, list[str]] = {}
    count = 1 + size // spill.SPILL_BYTES
    partitions = (_partition_by_key(side, are_integers, count, scratch) for side in sides)
    for frames in zip(*partitions, strict=True):
        if (aligned := _align_frames(sides, frames)) is None:
            for problem, ids in _iter_id_problems(sides, [frame[_KEY] for frame in frames]):
                if len(ids):
                    problems[problem] += len(ids)
                    examples[problem] = [
                        *examples.get(problem, []),
                        *map(_format_key, ids.head(3)),
                    ][:3]
        elif aligned.height and not problems:
            yield aligned
    if problems:
        found = [
            f"{n:,} {'is' if n == 1 else 'are'} {problem} "
            f"({' and '.join(examples[problem])}{' ...' * (n > 3)})"
            for problem, n in problems.items()
        ]
        more = f"; and {len(found) - _MOST_PROBLEMS} more such" * (len(found) > _MOST_PROBLEMS)
        raise InputError(f"The ids do not match: {'; '.join(found[:_MOST_PROBLEMS])}{more}.")


def _align_frames(
    sides: Sequence[JoinInput], frames: Sequence[pl.DataFrame]
) -> pl.DataFrame | None:
    """The frames side by side, or None if their ids do not allow it."""
    keys = frames[0][_KEY]
    if any(side.may_lack_rows for side in sides):
        keys = pl.concat([frame[_KEY] for frame in frames]).unique(maintain_order=True)
    if keys.null_count() or keys.n_unique() < len(keys):
        return None
    columns: list[pl.Series] = []
    for side, frame in zip(sides, frames, strict=True):
        if not frame[_KEY].equals(keys):
            rows = frame.height
            if frame[_KEY].n_unique() < rows or not (side.may_lack_rows or rows == len(keys)):
                return None
            how: Literal["left", "inner"] = "left" if side.may_lack_rows else "inner"
            frame = keys.to_frame().join(frame, _KEY, how, maintain_order="left")
            if frame.height < len(keys):
                return None
        columns += frame.drop(_KEY).get_columns()
    return pl.DataFrame(columns)


def _iter_id_problems(
    sides: Sequence[JoinInput], keys: Sequence[pl.Series]
) -> Iterator[tuple[str, pl.Series]]:
    earlier = keys[0].clear()
    for side, own in zip(sides, keys, strict=True):
        ids = own.drop_nulls()
        yield f"empty in {side.name}", own.filter(own.is_null())
        yield (
            f"repeated in {side.name}",
            ids.filter(ids.is_duplicated()).unique(maintain_order=True),
        )
        new = ids.filter(~ids.is_in(earlier.implode())).unique(maintain_order=True)
        earlier = pl.concat([earlier, new])
        for facing, other in zip(sides, keys, strict=True) if len(new) else ():
            if not facing.may_lack_rows:
                absent = new.filter(~new.is_in(other.implode()))
                yield f"in {side.name} but missing from {facing.name}", absent


def _partition_by_key(side: JoinInput, are_integers: bool, count: int, scratch: str) -> Frames:
    """`count` frames with a key column, split so that equal ids of any table meet."""
    empty = pl.DataFrame(schema={_KEY: pl.Int64 if are_integers else pl.String})

    def keyed() -> Frames:
        nonlocal empty
        for frame in side.frames:
            frame = frame.with_columns(_build_keys(frame, side.ids, are_integers).alias(_KEY))
            empty = frame.clear()
            yield frame

    if count == 1:
        yield pl.concat(list(keyed()) or [empty], how="vertical_relaxed")
        return
    numbered = (f.with_columns((f[_KEY].hash() % count).alias(spill.KEY)) for f in keyed())
    pieces = spill.Spill(numbered, scratch)
    for number in range(count):
        yield pl.concat(list(pieces.read(number)) or [empty], how="vertical_relaxed")
    pieces.free()


def fill_missing_rows(
    frames: Frames, places: Sequence[str], shared: Sequence[Sequence[tuple[int, str]]]
) -> Frames:
    """A row that a side lacks gets a negative place, and what the other sides know of it.

    Each of `shared` has the side and the name of columns that say the same of a row.
    """
    done = 0
    for frame in frames:
        is_absent = {k: frame[p].is_null() for k, p in enumerate(places) if frame[p].null_count()}
        rows = -1 - done - pl.int_range(frame.height, eager=True)
        filled = [frame[places[side]].cast(pl.Int64).fill_null(rows) for side in is_absent]
        for columns in shared:
            for side, name in (each for each in columns if each[0] in is_absent):
                own = frame[name]
                for donor in (frame[other] for _, other in columns):
                    if not (is_open := is_absent[side] & own.is_null()).any():
                        break
                    own = own.zip_with(~is_open, donor.cast(own.dtype, strict=False))
                filled.append(own)
        done += frame.height
        yield frame.with_columns(*{each.name: each for each in filled}.values())
