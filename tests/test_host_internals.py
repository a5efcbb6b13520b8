"""Each private or unstable call into Numba and Polars, so that a change there fails by name."""

import ast
import inspect
import re
from datetime import datetime

import numba
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from numba.extending import intrinsic

from tallymark import fork
from tallymark.engines.numba import internals as numba_internals
from tallymark.host_internals import polars as polars_internals
from tests.support import ROOT

PACKAGE = ROOT / "src/tallymark"
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}


def test_only_one_module_uses_numbas_internals():
    pattern = re.compile(r"numba\.(core|config|np|cpython)\b|\.get_overload\(|\._getvalue\(")
    assert [path.name for path in SOURCES if pattern.search(SOURCES[path])] == ["internals.py"]


@pytest.mark.parametrize(
    "name", sorted(set(re.findall(r"cgutils\.(\w+)", "".join(SOURCES.values()))))
)
def test_numba_cgutils_has(name):
    assert hasattr(numba_internals.cgutils, name)


def add_one(value):
    return value + 1


def test_numba_function_cache_flush(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def count_cache_hits():
        return numba.njit("int64(int64)", cache=True)(add_one).stats.cache_hits.total()

    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    numba_internals.clear_disk_cache(add_one)
    assert count_cache_hits() == 0


def test_numba_dispatcher_get_overload():
    assert numba_internals.get_entry_point(numba.njit("int64(int64)")(add_one))(1) == 2


def test_numba_array_getvalue_and_impl_ret_borrowed():
    @intrinsic
    def identity(context, array):
        def emit(target, builder, signature, arguments):
            value = numba_internals.get_array_value(
                target.make_array(array)(target, builder, arguments[0])
            )
            return numba_internals.impl_ret_borrowed(target, builder, array, value)

        return array(array), emit

    assert numba.njit(lambda array: identity(array))(np.arange(2)).tolist() == [0, 1]


def test_numba_error_covers_typing_errors():
    with pytest.raises(numba_internals.NumbaError):
        numba.njit("int64(int64)")(lambda value: value.unknown)


def test_numba_config_disable_jit(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with numba_internals.enable_jit():
        assert numba.njit(add_one) is not add_one
    assert numba.njit(add_one) is add_one


@pytest.mark.parametrize(("name", "value"), [("CPU_NAME", "generic"), ("CPU_FEATURES", "-f16c")])
def test_numba_config_of_the_target(monkeypatch, name, value):
    before = numba_internals.get_codegen_settings()
    monkeypatch.setattr(numba.config, name, value)
    assert numba_internals.is_target_overridden()
    assert numba_internals.get_codegen_settings() != before


def test_only_one_module_uses_polars_unstable_calls():
    unstable_names = {
        name
        for owner in (pl, pl.DataFrame, pl.LazyFrame, pl.Series)
        for name, value in vars(owner).items()
        if "**unstable**" in (inspect.getdoc(value) or "").partition("Parameters\n---")[0]
    }
    assert "collect_batches" in unstable_names
    # dict.update shares its name, and the 128-bit dtypes are only recognized in the user's data.
    unstable_names -= {"update", "Int128", "UInt128"}
    uses = {
        (path.name, node.attr)
        for path, source in SOURCES.items()
        if re.search(r'import polars|"polars"', source) and path.name != "polars.py"
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr in unstable_names
    }
    assert uses == set()


def test_polars_collect_batches():
    batches = polars_internals.collect_batches(pl.LazyFrame({"a": range(5)}), 2)
    assert [batch["a"].to_list() for batch in batches] == [[0, 1], [2, 3], [4]]


def test_polars_scan_arrow_c_stream():
    query = polars_internals.scan_arrow_stream(pa.table({"a": [1, 2]}).to_reader())
    assert query.collect()["a"].to_list() == [1, 2]


def test_polars_scan_pyarrow_dataset():
    query = polars_internals.scan_arrow_dataset(pyarrow.dataset.dataset(pa.table({"a": [1, 2]})))
    assert query.collect()["a"].to_list() == [1, 2]


def test_polars_extension_types():
    dtype = pl.Extension("example", pl.Int64, "metadata")
    frame = pl.DataFrame({"a": [7]}).select(pl.col("a").ext.to(dtype))
    values, *description = polars_internals.unwrap_extension(pl.col("a"), frame.schema["a"])
    assert [frame.select(values).item(), *description] == [7, pl.Int64, "example", "metadata"]


def test_polars_categories_random():
    values = polars_internals.to_local_categorical(pl.Series(["only here", "b", "only here"]))
    assert values.to_physical().to_list() == [0, 1, 0]
    assert "only here" not in pl.Categories()


def test_polars_ignore_timezone_parse_error(tmp_path):
    table = pa.table({"at": pa.array([0], pa.timestamp("us", "+05:30"))})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with polars_internals.accept_all_arrow_types():
        values = pl.read_parquet(tmp_path / "a.parquet")["at"]
        local_times, time_zone = polars_internals.split_fixed_offset(values)
    assert (local_times.item(), time_zone) == (datetime(1970, 1, 1, 5, 30), "+05:30")


def test_polars_import_interval_as_struct():
    table = pa.table({"span": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with polars_internals.accept_all_arrow_types():
        assert polars_internals.scan_arrow_stream(table.to_reader()).collect().height == 1


def test_polars_thread_names():
    pl.LazyFrame({"a": [1, 1]}).group_by("a").len().collect()
    assert fork.has_polars_threads()
