"""Tallymark scores model predictions: the right number, at memory speed, from any array."""

import importlib
from typing import TYPE_CHECKING, Any

from tallymark import stored as stored  # Cloudpickle finds a class only in an imported module.
from tallymark.fork import register_fork_handlers
from tallymark.import_hook import install_import_hook
from tallymark.public_paths import TOP_LEVEL_LOCATIONS, import_attribute

__version__ = "0.1.0"

install_import_hook()
register_fork_handlers()

if TYPE_CHECKING:
    from tallymark import ops as ops
    from tallymark import plots as plots
    from tallymark.api.array_evaluation import compare as compare
    from tallymark.api.array_evaluation import interval as interval
    from tallymark.api.array_evaluation import leaderboard as leaderboard
    from tallymark.api.evaluate import evaluate as evaluate
    from tallymark.api.find_slices import find_slices as find_slices
    from tallymark.errors import InputError as InputError
    from tallymark.errors import UndefinedMetricWarning as UndefinedMetricWarning
    from tallymark.metrics.base import Metric as Metric
    from tallymark.metrics.catalog import *  # noqa: F403
    from tallymark.metrics.classification.curve_functions import auc as auc
    from tallymark.metrics.classification.curve_functions import (
        metric_at_thresholds as metric_at_thresholds,
    )
    from tallymark.metrics.composite import Grouped as Grouped
    from tallymark.metrics.composite import Suite as Suite
    from tallymark.metrics.custom import FromArrays as FromArrays
    from tallymark.metrics.custom import MeanOf as MeanOf
    from tallymark.metrics.custom import MeanOfRows as MeanOfRows
    from tallymark.metrics.mean import Mean as Mean
    from tallymark.metrics.mean import mean as mean
    from tallymark.metrics.per_class import PerClass as PerClass
    from tallymark.metrics.per_unit import PerUnit as PerUnit
    from tallymark.report.leaderboard_view import Leaderboard as Leaderboard
    from tallymark.report.result_views import Comparison as Comparison
    from tallymark.report.result_views import Report as Report
    from tallymark.threads import get_num_threads as get_num_threads
    from tallymark.threads import set_num_threads as set_num_threads
    from tallymark.uncertainty.results import Interval as Interval
else:
    # Each name is imported when first used, so that `tallymark --help` waits for no library.
    # Threads may race to do so, which is safe while no subpackage on their way imports anything.
    _CATALOG = "metrics.catalog"

    def _module(name: str) -> Any:
        return importlib.import_module(f"{__name__}.{name}")

    def __getattr__(name: str) -> Any:
        locations = TOP_LEVEL_LOCATIONS
        if name in ("errors", "ops", "plots"):
            return _module(name)
        if name == "__all__":
            return [*locations, "ops", *_module(_CATALOG).__all__]
        if name not in locations and not name.startswith("_"):
            locations = {known: f"{_CATALOG}.{known}" for known in _module(_CATALOG).__all__}
        value = import_attribute(__name__, locations, name, "tallymark.")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted([*__getattr__("__all__"), "plots", "stored", "__version__"])
