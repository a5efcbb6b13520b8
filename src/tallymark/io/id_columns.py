"""Which columns identify the rows of each table."""

from collections.abc import Sequence

from tallymark.io import column_names
from tallymark.io.table import Table


def resolve_id_columns(tables: Sequence[Table], wanted: Sequence[str | int]) -> list[list[str]]:
    """A table that lacks them gives its own id-like columns, or with no header its first."""
    found = [[name for each in wanted if (name := table.find(each))] for table in tables]
    is_anywhere = any(len(ids) == len(wanted) for ids in found)
    for number, table in enumerate(tables):
        if len(found[number]) < len(wanted):
            first = table.columns[:-1][: len(wanted)]
            own = (
                _list_id_like_columns(table, tables) * is_anywhere
                if table.parts[0].has_header
                else first
            )
            if len(own) != len(wanted):
                lacking = next(each for each in wanted if not table.find(each))
                raise column_names.create_missing_column_error(lacking, table.columns, table.name)
            found[number] = own
    return found


def infer_id_columns(tables: Sequence[Table], taken: Sequence[str]) -> list[list[str]]:
    """The columns that look like ids: those that all tables share, or else each table's one."""
    likely = [
        _list_id_like_columns(table, tables)
        if table.parts[0].has_header
        else [name for name in table.columns[:-1][:1] if name not in taken]
        for table in tables
    ]
    shared = [
        name
        for name in likely[0]
        if all(t.find(name) in own for t, own in zip(tables, likely, strict=True))
    ]
    if shared:
        return [[str(table.find(name)) for name in shared] for table in tables]
    return [own if len(own) == 1 else [] for own in likely]


def _list_id_like_columns(table: Table, tables: Sequence[Table]) -> list[str]:
    all_have_index = all(any(map(column_names.is_saved_index, each.columns)) for each in tables)
    named = list(filter(column_names.is_id, table.columns))
    return named or (
        list(filter(column_names.is_saved_index, table.columns)) if all_have_index else []
    )
