"""A metric as the plain data of a `.keras` file. This is part of the stored format."""

from typing import Any

import keras

from tallymark.adapter_utils.log_keys import LogKeys, as_word
from tallymark.errors import InputError
from tallymark.metrics.base import Metric
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.composite import Grouped, Suite
from tallymark.metrics.custom import MeanOf, MeanOfRows
from tallymark.metrics.registry import is_registered

_OF_FUNCTIONS = {kind.stored_as: kind for kind in (MeanOf, MeanOfRows)}


def describe(metric: Metric) -> dict[str, Any]:
    if isinstance(metric, Grouped):
        return {"grouped": describe(metric.metric), "n_groups": metric.n_groups}
    if isinstance(metric, Suite):
        keys = LogKeys(metric, "Keras").keys
        return {
            "suite": [[keys[name], describe(member)] for name, member in metric.metrics.items()]
        }
    options = metric.changed_options()
    if isinstance(metric, MeanOf | MeanOfRows):
        function = keras.saving.serialize_keras_object(options.pop("function"))
        return {metric.stored_as: function, "options": options}
    if not is_registered(metric):
        raise InputError(
            f"Keras cannot save {metric.name}. Register a subclass of KerasMetric that builds it "
            "in __init__, and override get_config to return that method's arguments."
        )
    return {"function": metric.function_name(), "options": options}


def rebuild(described: dict[str, Any]) -> Metric:
    if "grouped" in described:
        return Grouped(rebuild(described["grouped"]), n_groups=described["n_groups"])
    if "suite" in described:
        return Suite({as_word(name): rebuild(member) for name, member in described["suite"]})
    options = keras.saving.deserialize_keras_object(described["options"])
    for key in described.keys() & _OF_FUNCTIONS.keys():
        return _OF_FUNCTIONS[key](keras.saving.deserialize_keras_object(described[key]), **options)
    return METRICS[described["function"]](**options)
