"""Functions with scikit-learn's names give its values on small, awkward input.

Where a rule of meaning makes an exception, the test says which.
"""

import inspect

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sklearn import calibration
from sklearn import metrics as sk

import tallymark as tm
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = st.shared(st.integers(1, 14), key="rows")
PALETTES = st.shared(
    st.sampled_from(
        [
            [0, 1],
            [0, 1, 2, 3],
            [-5, 3, 70, 2000, 10**12],
            ["b", "a", "C"],
            [0.0, 2.0, 5.0],
            [False, True],
        ]
    ),
    key="palette",
)
ZERO_DIVISION = st.sampled_from(["warn", 0, 1, np.nan])
# With weights scikit-learn 1.6 does not average the two middle values.
TAKES_THE_LOWER_MEDIAN = sk.median_absolute_error([0, 0], [1, 2], sample_weight=[1, 1]) == 1


def arrays(elements, *trailing):
    shape = ROWS.map(lambda rows: (rows, *trailing))
    return hnp.arrays(
        np.array(elements).dtype, shape, elements=st.sampled_from(elements), fill=st.nothing()
    )


LABELS = PALETTES.flatmap(arrays)
NAMED = st.none() | PALETTES.flatmap(
    lambda p: st.lists(st.sampled_from(p), min_size=1, unique=True)
)
WEIGHTS = st.none() | arrays([0.5, 1.0, 2.0, 3.25])
BINARY, MATRIX = arrays([0, 1]), arrays([0, 1], 3)
SCORE_VALUES = [0.0, 0.1, 0.2, 0.3, 0.5, 0.6000000000000001, 0.7, 1.0]
SCORES = arrays(SCORE_VALUES)
PROBABILITY_ROWS = arrays([1.0, 2.0, 5.0], 3).map(
    lambda rows: rows / rows.sum(axis=1, keepdims=True)
)


def agree(name, truth, pred, **options):
    expected = getattr(sk, name, None) or getattr(calibration, name)
    assert_same(getattr(tm, name)(truth, pred, **options), expected(truth, pred, **options))


def needs_option(name, option):
    is_lacking = option not in inspect.signature(getattr(sk, name)).parameters
    return pytest.mark.skipif(is_lacking, reason=f"this scikit-learn's {name} has no {option}")


def ratio_options(name, zero_division):
    assume(name != "jaccard_score" or zero_division == zero_division)
    return {"zero_division": zero_division} | ({"beta": 0.5} if name == "fbeta_score" else {})


RATIOS = pytest.mark.parametrize(
    "name",
    [
        "precision_score",
        "recall_score",
        "f1_score",
        "fbeta_score",
        "jaccard_score",
        "precision_recall_fscore_support",
    ],
)


@RATIOS
@given(
    LABELS,
    LABELS,
    WEIGHTS,
    NAMED,
    st.sampled_from([None, "micro", "macro", "weighted"]),
    ZERO_DIVISION,
)
def test_ratios_of_labels(name, truth, pred, weight, labels, average, zero_division):
    options = ratio_options(name, zero_division)
    agree(name, truth, pred, sample_weight=weight, labels=labels, average=average, **options)


@RATIOS
@given(
    BINARY,
    BINARY,
    WEIGHTS,
    st.sampled_from([[0, 1], [-1, 1], ["no", "yes"]]),
    st.integers(0, 1),
    ZERO_DIVISION,
)
def test_binary_ratios(name, truth, pred, weight, names, positive, zero_division):
    options = ratio_options(name, zero_division) | {
        "pos_label": names[positive],
        "average": "binary",
    }
    agree(name, np.take(names, truth), np.take(names, pred), sample_weight=weight, **options)


@RATIOS
@given(
    MATRIX,
    MATRIX,
    WEIGHTS,
    st.sampled_from([None, [2, 0]]),
    st.sampled_from([None, "micro", "macro", "weighted", "samples"]),
    ZERO_DIVISION,
)
def test_multilabel_ratios(name, truth, pred, weight, labels, average, zero_division):
    options = ratio_options(name, zero_division)
    agree(name, truth, pred, sample_weight=weight, labels=labels, average=average, **options)


@given(st.tuples(LABELS, LABELS) | st.tuples(MATRIX, MATRIX), WEIGHTS, st.booleans())
def test_shares_of_rows(pair, weight, normalize):
    agree("accuracy_score", *pair, sample_weight=weight, normalize=normalize)
    agree("zero_one_loss", *pair, sample_weight=weight, normalize=normalize)
    agree("hamming_loss", *pair, sample_weight=weight)


@given(LABELS, LABELS, WEIGHTS, NAMED, st.sampled_from([None, "true", "pred", "all"]))
def test_confusion_matrices(truth, pred, weight, labels, normalize):
    agree("multilabel_confusion_matrix", truth, pred, sample_weight=weight, labels=labels)
    assume(labels is None or set(labels) & set(truth.tolist()))
    agree("confusion_matrix", truth, pred, sample_weight=weight, labels=labels, normalize=normalize)
    assert tm.confusion_matrix(truth, pred).dtype == np.int64


@given(MATRIX, MATRIX, WEIGHTS, st.sampled_from([None, [2, 0]]), st.booleans())
def test_multilabel_confusion_matrix(truth, pred, weight, labels, samplewise):
    options = {"sample_weight": weight, "labels": labels, "samplewise": samplewise}
    agree("multilabel_confusion_matrix", truth, pred, **options)


@given(
    st.tuples(LABELS, LABELS, NAMED) | st.tuples(MATRIX, MATRIX, st.none()), WEIGHTS, st.booleans()
)
def test_classification_report(batch, weight, output_dict):
    truth, pred, labels = batch
    assume(output_dict or (truth == pred).any())  # With no hit, its supports print as floats.
    options = {"labels": labels, "sample_weight": weight, "output_dict": output_dict, "digits": 7}
    agree("classification_report", truth, pred, **options)


@given(LABELS, LABELS, WEIGHTS, NAMED, st.sampled_from([None, "linear", "quadratic"]))
def test_agreement(truth, pred, weight, labels, weights):
    agree("balanced_accuracy_score", truth, pred, sample_weight=weight)
    if len(set(truth)) > 1 and len(set(pred)) > 1:
        agree("matthews_corrcoef", truth, pred, sample_weight=weight)
        agree("balanced_accuracy_score", truth, pred, sample_weight=weight, adjusted=True)
    else:  # Undefined is NaN, where scikit-learn gives 0.
        assert np.isnan(tm.matthews_corrcoef(truth, pred, sample_weight=weight))
    assume(labels is None or set(labels) & set(truth.tolist()))
    options = {"sample_weight": weight, "labels": labels, "weights": weights}
    agree("cohen_kappa_score", truth, pred, **options)


@needs_option("cohen_kappa_score", "replace_undefined_by")
@given(LABELS, LABELS, WEIGHTS, NAMED, st.sampled_from([None, "linear", "quadratic"]))
def test_an_undefined_kappa_is_replaced(truth, pred, weight, labels, weights):
    assume(labels is None or set(labels) & set(truth.tolist()))
    options = {"sample_weight": weight, "labels": labels, "weights": weights}
    agree("cohen_kappa_score", truth, pred, replace_undefined_by=0.25, **options)


@given(BINARY, SCORES, WEIGHTS, st.booleans(), st.sampled_from([None, 0.25, 0.5, 1]))
def test_binary_ranking(truth, scores, weight, drop, max_fpr):
    agree("roc_auc_score", truth, scores, sample_weight=weight, max_fpr=max_fpr)
    agree("roc_curve", truth, scores, sample_weight=weight, drop_intermediate=drop)
    assume(truth.any())  # Without positives recall is NaN, where scikit-learn gives 1.
    agree("average_precision_score", truth, scores, sample_weight=weight)
    agree("precision_recall_curve", truth, scores, sample_weight=weight, drop_intermediate=drop)


@given(
    arrays([0, 1, 2]),
    PROBABILITY_ROWS,
    WEIGHTS,
    st.sampled_from([None, "micro", "macro", "weighted"]),
)
def test_multiclass_ranking(truth, scores, weight, average):
    assume(len(set(truth)) == 3)
    agree("roc_auc_score", truth, scores, sample_weight=weight, average=average, multi_class="ovr")
    agree("average_precision_score", truth, scores, sample_weight=weight, average=average)
    if average in ("macro", "weighted"):
        agree("roc_auc_score", truth, scores, average=average, multi_class="ovo")


@given(
    MATRIX,
    arrays(SCORE_VALUES, 3),
    WEIGHTS,
    st.sampled_from([None, "micro", "macro", "weighted", "samples"]),
)
def test_multilabel_ranking(truth, scores, weight, average):
    axis = 1 if average == "samples" else 0
    if average == "samples":
        truth[:, 0] = 1 - truth[:, 1]
    assume((truth.any(axis) & ~truth.all(axis)).all())  # Our means leave out undefined classes.
    for name in ("roc_auc_score", "average_precision_score"):
        agree(name, truth, scores, sample_weight=weight, average=average)


@given(
    BINARY,
    SCORES,
    WEIGHTS,
    st.booleans(),
    st.integers(1, 10),
    st.sampled_from(["uniform", "quantile"]),
)
def test_binary_probabilities(truth, scores, weight, flag, n_bins, strategy):
    agree("log_loss", truth, scores, sample_weight=weight, labels=[0, 1], normalize=flag)
    agree("brier_score_loss", truth, scores, sample_weight=weight)
    agree("brier_score_loss", np.take(["no", "yes"], truth), scores, pos_label="no")
    agree("calibration_curve", truth, scores, n_bins=n_bins, strategy=strategy)


@given(arrays(["a", "b", "c"]), PROBABILITY_ROWS, WEIGHTS, st.booleans())
def test_probability_rows(truth, scores, weight, normalize):
    options = {"sample_weight": weight, "labels": ["a", "b", "c"]}
    agree("log_loss", truth, scores, **options)
    untied = scores + [0, 1e-3, 2e-3]  # scikit-learn gives ties to the higher index.  # noqa: RUF005
    agree("top_k_accuracy_score", truth, untied, normalize=normalize, **options)


@needs_option("brier_score_loss", "scale_by_half")
@given(BINARY, SCORES, WEIGHTS, st.booleans())
def test_scaled_brier_score(truth, scores, weight, half):
    agree("brier_score_loss", truth, scores, sample_weight=weight, scale_by_half=half)


@needs_option("brier_score_loss", "scale_by_half")
@given(arrays(["a", "b", "c"]), PROBABILITY_ROWS, WEIGHTS, st.sampled_from(["auto", True, False]))
def test_brier_score_of_rows(truth, scores, weight, half):
    options = {"sample_weight": weight, "labels": ["a", "b", "c"]}
    agree("brier_score_loss", truth, scores, scale_by_half=half, **options)


VALUES = [0.25, 1.0, 1.01, 2.0, 3.5, 40.0]
PAIRS = st.tuples(arrays(VALUES), arrays(VALUES))
OUTPUTS = st.tuples(
    arrays(VALUES, 2), arrays(VALUES, 2), st.sampled_from(["raw_values", "uniform_average", [1, 3]])
)


@pytest.mark.parametrize(
    "name",
    [
        "mean_squared_error",
        "root_mean_squared_error",
        "mean_absolute_error",
        "mean_absolute_percentage_error",
        "mean_squared_log_error",
        "root_mean_squared_log_error",
        "median_absolute_error",
        "mean_pinball_loss",
        "r2_score",
        "explained_variance_score",
    ],
)
@given(OUTPUTS | st.tuples(arrays(VALUES), arrays(VALUES), st.just("uniform_average")), WEIGHTS)
def test_regression(name, batch, weight):
    truth, pred, multioutput = batch
    if name in ("r2_score", "explained_variance_score"):
        assume(np.ptp(truth, axis=0).all())  # A constant truth gives NaN.
    if name == "median_absolute_error" and TAKES_THE_LOWER_MEDIAN:
        assume(weight is None)
    agree(name, truth, pred, sample_weight=weight, multioutput=multioutput)


@given(arrays([1, 2], 2), arrays([1, 2], 2), st.sampled_from(["raw_values", "variance_weighted"]))
def test_force_finite_on_request(truth, pred, multioutput):
    assume(len(truth) > 1)
    for name in ("r2_score", "explained_variance_score"):
        agree(name, truth, pred, force_finite=True, multioutput=multioutput)


@given(PAIRS, WEIGHTS, st.sampled_from([-1, 0, 1, 1.5, 2, 3]))
def test_deviances_and_max_error(pair, weight, power):
    truth, pred = pair
    truth = truth - (2 if power <= 0 else 0.25 if power < 2 else 0)
    ours, theirs = (
        m.mean_tweedie_deviance(truth, pred, sample_weight=weight, power=power) for m in (tm, sk)
    )
    assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-10)  # Its closed form cancels.
    agree("max_error", truth, pred)


def test_arguments_have_scikit_learns_names():
    assert tm.roc_auc_score(y_true=[0, 1], y_score=[0.2, 0.6]) == 1
    assert tm.brier_score_loss([0, 1], y_proba=[0, 1]) == 0
    assert tm.log_loss([0, 1], y_pred=[0.5, 0.5]) == tm.log_loss([0, 1], y_proba=[0.5, 0.5])
    assert tm.cohen_kappa_score(y1=[0, 1], y2=[0, 1]) == 1
    with pytest.raises(TypeError, match="needs y_true and y_score"):
        tm.roc_auc_score([0, 1])
