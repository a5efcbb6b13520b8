import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tallymark.jax import Pure
from tests.cases import CASES, probability_rows
from tests.support import assert_same

TRACEABLE = [
    case
    for case in CASES
    if case.metric().statistics[0].has_fixed_size
    and case.name not in ("classification_report", "calibration_curve", "calibration_table")
]


def narrowed(*arrays):
    return [np.asarray(jnp.asarray(array)) for array in arrays]


@pytest.mark.parametrize("case", TRACEABLE, ids=str)
def test_every_metric_of_fixed_size_runs_in_scan(case, rng):
    arrays = narrowed(*case.data(rng, 600), rng.random(600))
    pure = Pure(case.metric(**case.device_options()))

    @jax.jit
    def evaluate(*arrays):
        batches = [array.reshape(6, 100, *array.shape[1:]) for array in arrays]
        empty = pure.empty(batches[0][0], batches[1][0])
        state, _ = jax.lax.scan(
            lambda state, batch: (pure.update(state, *batch), None), empty, batches
        )
        return pure.result(state), state

    expected, (result, state) = case.metric().score(*arrays), evaluate(*arrays)
    assert_same(result, expected, rtol=1e-6)
    assert_same(pure.to_metric(state).result(), expected, rtol=1e-6)


def test_large_masks_keep_their_groups_and_ignored_pixels(rng):
    truth, pred = rng.integers(0, 4, (2, 23, 10, 30))
    truth[truth == 3], pred[pred == 3], groups = 255, 0, np.arange(23) % 2
    iou = tm.JaccardScore(average=None, labels=range(3), ignore_index=255, multilabel=False)
    pure = Pure(tm.Grouped(iou, n_groups=2))
    state = jax.jit(pure.update)(pure.empty(truth, pred), truth, pred, groups=groups)
    expected = [iou.score(truth[groups == group], pred[groups == group]) for group in (0, 1)]
    assert_same(pure.result(state), expected, rtol=1e-6)


@pytest.mark.parametrize("metric", [tm.MeanSquaredError(), tm.R2Score(), tm.BrierScoreLoss()])
def test_a_large_batch_reports_every_faulty_row(metric):
    pure, pred = Pure(metric), jnp.full(3_003, 0.5).at[jnp.array([0, 1_500, 3_002])].set(np.nan)
    state = jax.jit(pure.update)(pure.empty(), jnp.arange(3_003) % 2, pred)
    with pytest.raises(tm.InputError, match="3 of the rows scored had a missing value"):
        pure.to_metric(state).result()


@pytest.mark.parametrize("metric", [tm.MeanSquaredError(), tm.BrierScoreLoss()])
def test_a_large_batch_inside_other_transforms(metric, rng):
    truth, pred = narrowed(rng.integers(0, 2, 3_003), rng.random(3_003))
    pure, mesh = (
        Pure(metric),
        jax.make_mesh((1,), ("data",), axis_types=(jax.sharding.AxisType.Auto,)),
    )

    def score(truth, pred):
        return pure.result(pure.update(pure.empty(), truth, pred))

    def on_each_device(truth, pred):
        return pure.result(pure.merge_across(pure.update(pure.empty(), truth, pred), "data"))

    mapped = jax.shard_map(on_each_device, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P())
    expected = metric.score(truth, pred)
    assert_same(jax.jit(mapped)(truth, pred), expected, rtol=1e-6)
    assert_same(jax.jit(jax.vmap(score))(truth[None], pred[None]), [expected], rtol=1e-6)
    gradient = jax.jit(jax.grad(score, argnums=1))(truth, pred)
    assert_same(gradient, 2 * (pred - truth) / 3_003, rtol=1e-5)


def test_counts_stay_exact_past_32_bits_and_sums_do_not_drift():
    pure = Pure(tm.Suite([tm.Accuracy(), tm.MeanSquaredError()]))
    truth, pred = jnp.full(3, 2), jnp.array([2, 2, 2.1])
    state = pure.update(pure.empty(), truth, pred)
    assert state.arrays[0]["sums"].dtype == np.float32
    state = jax.jit(lambda state: jax.lax.fori_loop(0, 32, lambda _, s: pure.merge(s, s), state))(
        state
    )
    state = jax.jit(
        lambda s: jax.lax.fori_loop(0, 100_001, lambda _, s: pure.update(s, truth, pred), s)
    )(state)
    accuracy, mse = map(pure.to_metric(state).__getitem__, ("accuracy", "mean_squared_error"))
    assert (accuracy.total, accuracy.count) == (2 * (2**32 + 100_001), 3 * (2**32 + 100_001))
    assert mse.result() == pytest.approx(tm.mean_squared_error(truth, pred), rel=1e-7)


def test_one_batch_past_float32s_integers_is_counted_exactly():
    pure, labels = Pure(tm.Accuracy()), jnp.ones(2**24 + 3, jnp.int8)
    assert pure.to_metric(jax.jit(pure.update)(pure.empty(), labels, labels)).count == 2**24 + 3


def test_a_large_weighted_batch_keeps_six_digits(rng):
    arrays = narrowed(*rng.integers(0, 3, (2, 2_000_000)), np.full(2_000_000, 0.1))
    pure = Pure(tm.ConfusionMatrix(labels=range(3)))
    state = jax.jit(pure.update)(pure.empty(), *arrays)
    assert_same(pure.result(state), pure.metric.score(*arrays), rtol=1e-6)


def test_32_bits_give_what_the_host_gives():
    for metric, truth, pred, expected in (
        (tm.Accuracy(), [2**24 + 1, 5], [2.0**24, 5.0], 0.5),
        (tm.Accuracy(threshold=0.1), [0], [0.1], 1),
        (tm.MeanSquaredError(), [2**30 + 1], [2**30 + 4], 9),
        (tm.Accuracy(), np.uint32([2**32 - 1, 7]), [-1, 7], 0.5),
    ):
        pure = Pure(metric)
        assert (
            pure.result(jax.jit(pure.update)(pure.empty(), jnp.array(truth), jnp.array(pred)))
            == expected
        )


@pytest.mark.parametrize(
    ("metric", "truth", "pred", "message"),
    [
        (tm.Accuracy(), [1, 0], [0.9, 0.2], "threshold="),
        (tm.Accuracy(), [1, 5], [[0.9, 0.2], [0.1, 0.2]], "outside the score row"),
        (tm.Accuracy(threshold=0.5), [1, 2], [0.9, 0.2], "pos_label="),
        (tm.F1Score(), [1, 2], [1, 2], "labels="),
        (tm.F1Score(), [1, 2, 0], np.eye(3), "two classes"),
        (tm.MeanSquaredError(), [1, 0], [np.nan, 0], "NaN"),
    ],
)
def test_bad_input_is_nan_when_traced_and_an_error_afterwards(metric, truth, pred, message):
    pure = Pure(metric)
    state = jax.jit(pure.update)(pure.empty(), jnp.array(truth), jnp.array(pred))
    assert np.isnan(jax.jit(pure.result)(state))
    with pytest.raises(tm.InputError, match=message):
        pure.to_metric(state).result()


def test_what_cannot_be_pure_says_so():
    assert np.isnan(Pure(tm.Accuracy(top_k=3)).result(Pure(tm.Accuracy(top_k=3)).empty()))
    with pytest.raises(tm.InputError, match="BinnedRocAuc"):
        Pure(tm.RocAucScore())
    with pytest.raises(tm.InputError, match="n_groups="):
        Pure(tm.Grouped(tm.Accuracy()))
    pure = Pure(tm.R2Score())
    with pytest.raises(tm.InputError, match="32 bits"):
        pure.update(pure.empty(), [2**32 + 1], [1])
    with pytest.raises(tm.InputError, match="example batch"):
        pure.update(pure.empty(), jnp.ones((4, 2)), jnp.ones((4, 2)))


def test_groups_are_an_axis():
    pure = Pure(tm.Grouped(tm.Suite([tm.MeanAbsoluteError(), tm.MaxError()]), n_groups=3))
    state = jax.jit(pure.update)(
        pure.empty(), jnp.zeros(3), jnp.array([1.0, 3, 5]), groups=jnp.array([0, 0, 2])
    )
    assert_same(pure.result(state)["max_error"], [3, np.nan, 5])
    assert pure.to_metric(state).result()[0] == {"mean_absolute_error": 2, "max_error": 3}


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_sharded_devices(axis_type, rng):
    assert jax.device_count() == 4
    mesh = jax.make_mesh((4,), ("data",), axis_types=(axis_type,))
    truth, scores = narrowed(*probability_rows(rng, 400))
    suite = tm.Suite([tm.Accuracy(), tm.F1Score(average="macro"), tm.LogLoss()])
    pure, expected = Pure(suite), suite.score(truth, scores)
    batch = jax.device_put((truth, scores), jax.NamedSharding(mesh, jax.P("data")))
    empty = pure.empty(*batch)

    def on_each_device(truth, scores):
        return pure.merge_across(pure.update(empty, truth, scores), "data")

    mapped = jax.shard_map(on_each_device, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P())
    for state in (jax.jit(pure.update)(empty, *batch), jax.jit(mapped)(*batch)):
        assert_same(pure.result(state), expected, rtol=1e-6)
    assert_same(suite.score(*batch), expected)


def test_a_masked_array_does_not_lose_its_mask():
    pure = Pure(tm.Accuracy())
    with pytest.raises(tm.InputError, match="masked"):
        pure.update(pure.empty(), np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, 0, 3])
    state = pure.update(pure.empty(), np.ma.array([1, 2, 3]), [1, 0, 3])
    assert pure.to_metric(state).result() == 2 / 3


def test_a_name_a_mean_and_a_function_of_rows():
    truth, scores = jnp.array([0, 1]), jnp.array([[0.75, 0.25], [0.625, 0.375]])
    for metric, batch, expected in (
        ("accuracy:top_k=2", (truth, scores), 1),
        (tm.mean, (scores, jnp.array([1, 3])), 0.5),
        (tm.MeanOfRows(lambda _, scores: scores[:, 0]), (truth, scores), 0.6875),
    ):
        pure = Pure(metric)
        assert pure.result(jax.jit(pure.update)(pure.empty(), *batch)) == expected


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
@pytest.mark.parametrize(
    ("mesh_axes", "has_example"),
    [({"data": 4}, False), ({"data": 4}, True), ({"data": 2, "model": 2}, True)],
)
def test_a_scan_carry_inside_shard_map(mesh_axes, has_example, axis_type, rng):
    mesh = jax.make_mesh(
        tuple(mesh_axes.values()), tuple(mesh_axes), axis_types=(axis_type,) * len(mesh_axes)
    )
    y_true, y_pred = narrowed(rng.integers(0, 2, 400), rng.random(400))
    pure = Pure([tm.F1Score(threshold=0.5), tm.R2Score()])

    def evaluate_shard(*shards):
        batches = [shard.reshape(5, -1) for shard in shards]
        empty = pure.empty(*[batch[0] for batch in batches if has_example])
        state, _ = jax.lax.scan(lambda s, batch: (pure.update(s, *batch), None), empty, batches)
        return pure.result(pure.merge_across(state, "data"))

    evaluate = jax.shard_map(evaluate_shard, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P())
    batch = jax.device_put((y_true, y_pred), jax.NamedSharding(mesh, jax.P("data")))
    expected = [sk.f1_score(y_true, y_pred > 0.5), sk.r2_score(y_true, y_pred)]
    assert_same(list(jax.jit(evaluate)(*batch).values()), expected, rtol=1e-5)


def test_a_scan_carry_that_is_merged_across_devices_at_each_step():
    pure, y_true = Pure(tm.Accuracy()), jnp.arange(16) % 4
    mesh = jax.make_mesh((4,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    replicated_empty = pure.empty()

    def add_batch(state, labels):
        batch_state = pure.update(pure.empty(), labels, jnp.zeros_like(labels))
        return pure.merge(state, pure.merge_across(batch_state, "data")), None

    def evaluate_shard(shard):
        return pure.result(jax.lax.scan(add_batch, replicated_empty, shard.reshape(2, -1))[0])

    evaluate = jax.shard_map(evaluate_shard, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P())
    assert jax.jit(evaluate)(y_true) == 0.25


def test_a_scan_carry_inside_pmap():
    pure, y_true = Pure(tm.Accuracy()), jnp.arange(32).reshape(4, 2, 4) % 4

    def evaluate_shard(batches):
        state, _ = jax.lax.scan(
            lambda s, y: (pure.update(s, y, 0 * y), None), pure.empty(), batches
        )
        return pure.result(pure.merge_across(state, "data"))

    assert jax.pmap(evaluate_shard, "data")(y_true).tolist() == [0.25] * 4
