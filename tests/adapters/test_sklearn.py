import pickle
from functools import partial

import numpy as np
import pytest
import sklearn
from sklearn import metrics as sk
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import tallymark as tm
from tallymark.host_internals import sklearn as sklearn_internals
from tallymark.sklearn import scorer
from tests.support import ROOT

FEATURES, CLASSES = make_classification(150, n_informative=4, n_classes=3, random_state=0)
PROBABILITIES = {"response_method": "predict_proba"}


@pytest.mark.parametrize(
    ("name", "labels", "options"),
    [
        ("f1_score", CLASSES, {"average": "macro"}),
        ("f1_score", np.where(CLASSES, "rest", "first"), {"pos_label": "first"}),
        ("roc_auc_score", CLASSES == 0, {"response_method": "decision_function"}),
        (
            "average_precision_score",
            np.where(CLASSES, "rest", "first"),
            PROBABILITIES | {"pos_label": "first"},
        ),
        ("log_loss", CLASSES, PROBABILITIES),
        ("log_loss", np.where(CLASSES, "b", "a"), PROBABILITIES | {"labels": ["a", "b"]}),
    ],
)
def test_cross_validation(name, labels, options):
    ours, theirs = (
        cross_val_score(
            LogisticRegression(),
            FEATURES,
            labels,
            scoring=sk.make_scorer(getattr(module, name), **options),
            error_score="raise",
        )
        for module in (tm, sk)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_weighted_grid_search_in_two_processes(rng):
    features, target = make_regression(100, 5, noise=20, random_state=0)
    scoring = {
        m.__name__: sk.make_scorer(m.mean_squared_error, greater_is_better=False) for m in (tm, sk)
    }
    search = GridSearchCV(
        Ridge(), {"alpha": [0.1, 10]}, scoring=scoring, refit=False, n_jobs=2, error_score="raise"
    )
    results = search.fit(features, target, sample_weight=rng.random(100)).cv_results_
    np.testing.assert_allclose(
        results["mean_test_tallymark"], results["mean_test_sklearn.metrics"], rtol=1e-12
    )


TEXT = np.array(["c", "a", "b"])[CLASSES]


@pytest.mark.parametrize("estimator", [LogisticRegression(), GaussianNB(), LinearSVC()], ids=repr)
@pytest.mark.parametrize(
    ("ours", "theirs", "labels"),
    [
        (tm.accuracy, "accuracy", TEXT),
        ("f1:average=macro", "f1_macro", TEXT),
        (tm.RocAucScore(), "roc_auc", np.where(CLASSES, "rest", "first")),
        (tm.RocAucScore(pos_label="first"), "roc_auc", np.where(CLASSES, "rest", "first")),
        ("average_precision", "average_precision", CLASSES == 1),
        (tm.TopKAccuracyScore(), "top_k_accuracy", CLASSES + 5),
        (tm.LogLoss(), "neg_log_loss", TEXT),
        (tm.LogLoss(labels=["c", "b", "a"]), "neg_log_loss", TEXT),
        (tm.BrierScoreLoss(), "neg_brier_score", CLASSES == 1),
        ("auc", "roc_auc_ovr", TEXT),
    ],
)
def test_a_scorer_knows_the_sign_and_the_response(ours, theirs, labels, estimator):
    score = partial(cross_val_score, estimator, FEATURES, labels, error_score="raise")
    if hasattr(estimator, "predict_proba") or not theirs.endswith(("loss", "score", "ovr")):
        np.testing.assert_allclose(score(scoring=scorer(ours)), score(scoring=theirs), rtol=1e-10)
    elif theirs != "roc_auc_ovr":
        with pytest.raises(tm.InputError, match="needs predict_proba, which LinearSVC lacks"):
            score(scoring=scorer(ours))


@pytest.mark.parametrize(
    "estimator", [OneVsRestClassifier(LogisticRegression()), KNeighborsClassifier()]
)
def test_a_scorer_of_multilabel_probabilities(estimator):
    marks = np.stack([CLASSES == 0, FEATURES[:, 0] > 0], axis=1).astype(int)
    ours, theirs = (
        cross_val_score(estimator, FEATURES, marks, scoring=s, error_score="raise")
        for s in (scorer("auc"), "roc_auc")
    )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("routes", [False, True])
def test_a_weighted_search_with_several_scores(routes, rng):
    (features, target), weight = make_regression(100, 5, noise=20, random_state=0), rng.random(100)
    with sklearn.config_context(enable_metadata_routing=routes):
        scorers = scorer([tm.MeanSquaredError(), "r2"]), sk.get_scorer("neg_mean_squared_error")
        model = Ridge().set_fit_request(sample_weight=True) if routes else Ridge()
        ours, theirs = (
            GridSearchCV(
                model,
                {"alpha": [0.1, 10]},
                scoring=each.set_score_request(sample_weight=True) if routes else each,
                refit=False,
                error_score="raise",
            )
            .fit(features, target, sample_weight=weight)
            .cv_results_
            for each in scorers
        )
    np.testing.assert_allclose(ours["mean_test_mean_squared_error"], theirs["mean_test_score"])
    assert (ours["mean_test_r2"] > 0.8).all()


def test_a_metric_object_in_make_scorer_is_refused():
    options = {"scoring": sk.make_scorer(tm.Accuracy()), "error_score": "raise"}
    for search in (
        lambda: cross_val_score(GaussianNB(), FEATURES, CLASSES, **options),
        lambda: GridSearchCV(GaussianNB(), {}, **options).fit(FEATURES, CLASSES),
    ):
        with pytest.raises((tm.InputError, AttributeError), match=r"tallymark\.sklearn\.scorer"):
            search()


def test_sklearn_private_scorer_module():
    assert type(sk.make_scorer(tm.accuracy)).__module__ == sklearn_internals.SCORER_MODULE


@pytest.mark.parametrize("name", sorted(sklearn_internals.SCORER_ATTRIBUTES))
def test_sklearn_private_scorer_attribute(name):
    assert hasattr(sk.make_scorer(tm.accuracy), name)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("estimator_class", [LogisticRegressionCV, RidgeClassifierCV])
def test_sklearn_private_label_encoding_proxy(estimator_class):
    proxy_flags = []

    def record_proxy(estimator, features, y_true, sample_weight=None):
        proxy_flags.append(sklearn_internals.is_label_encoding_proxy(estimator))
        return 0.0

    model = estimator_class(scoring=record_proxy).fit(FEATURES, TEXT)
    assert set(proxy_flags) == {True}
    assert not sklearn_internals.is_label_encoding_proxy(model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_estimators_that_encode_labels_before_scoring():
    y = CLASSES + 1
    ours, theirs = (
        LogisticRegressionCV(Cs=3, scoring=scoring).fit(FEATURES, y).score(FEATURES, y)
        for scoring in (scorer("f1:average=macro"), "f1_macro")
    )
    assert ours == pytest.approx(theirs)
    scoring = scorer(tm.F1Score(average="macro", exclude=1))
    for estimator_class in LogisticRegressionCV, RidgeClassifierCV:
        with pytest.raises(tm.InputError, match=r"exclude=1.*Use GridSearchCV"):
            estimator_class(scoring=scoring).fit(FEATURES, y)
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=scoring).fit(FEATURES, y)
    expected = sk.f1_score(y, search.predict(FEATURES), average="macro", labels=[2, 3])
    assert search.score(FEATURES, y) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "expected_scoring"),
    [
        ("balanced_accuracy", "balanced_accuracy"),
        ("zero_one_loss", sk.make_scorer(sk.zero_one_loss, greater_is_better=False)),
        ("f1:pos_label=first", sk.make_scorer(sk.f1_score, pos_label="first")),
    ],
)
def test_a_scorer_tunes_a_threshold(metric, expected_scoring):
    y = np.where(CLASSES, "rest", "first")
    ours, theirs = (
        TunedThresholdClassifierCV(GaussianNB(), scoring=scoring, cv=2, thresholds=15).fit(
            FEATURES, y
        )
        for scoring in (scorer(metric), expected_scoring)
    )
    assert ours.best_threshold_ == theirs.best_threshold_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    restored = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(restored.predict(FEATURES), theirs.predict(FEATURES))


def test_a_scorer_tunes_a_threshold_with_routed_weights(rng):
    weight = rng.random(len(FEATURES))
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            TunedThresholdClassifierCV(
                GaussianNB().set_fit_request(sample_weight=False),
                scoring=scoring.set_score_request(sample_weight=True),
                cv=2,
                thresholds=15,
            ).fit(FEATURES, CLASSES == 0, sample_weight=weight)
            for scoring in (scorer("f1"), sk.get_scorer("f1"))
        )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize("metric", ["auc", "f1:threshold=0.3", ["f1", "mcc"]])
def test_tuning_a_threshold_needs_one_metric_of_labels(metric):
    model = TunedThresholdClassifierCV(GaussianNB(), scoring=scorer(metric))
    with pytest.raises(tm.InputError, match="one metric of predicted labels"):
        model.fit(FEATURES, CLASSES == 0)


def test_a_scorer_of_an_outlier_detector():
    y = np.where(abs(FEATURES[:, :5]).max(axis=1) > 2, -1, 1)
    model = IsolationForest(n_estimators=10, contamination=0.2, random_state=0).fit(FEATURES)
    scores = model.decision_function(FEATURES)
    for metric, expected in (
        ("auc", sk.get_scorer("roc_auc")(model, FEATURES, y)),
        ("average_precision:pos_label=-1", sk.average_precision_score(y == -1, -scores)),
        ("f1:pos_label=-1", sk.f1_score(y, model.predict(FEATURES), pos_label=-1)),
    ):
        assert scorer(metric)(model, FEATURES, y) == pytest.approx(expected)


def test_the_response_method_that_an_error_asks_for():
    y = CLASSES == 0
    model = Ridge().fit(FEATURES, y)
    with pytest.raises(tm.InputError, match="response_method="):
        scorer("auc")(model, FEATURES, y)
    value = scorer("auc", response_method="predict")(model, FEATURES, y)
    assert value == pytest.approx(sk.roc_auc_score(y, model.predict(FEATURES)))


def test_scores_of_class_pairs_are_refused():
    model = make_pipeline(SVC(decision_function_shape="ovo")).fit(FEATURES, CLASSES)
    with pytest.raises(tm.InputError, match="Set decision_function_shape='ovr'"):
        scorer(tm.TopKAccuracyScore())(model, FEATURES, CLASSES)
    model.set_params(svc__decision_function_shape="ovr")
    expected = sk.get_scorer("top_k_accuracy")(model, FEATURES, CLASSES)
    assert scorer(tm.TopKAccuracyScore())(model, FEATURES, CLASSES) == pytest.approx(expected)


def test_a_ranking_metric_gets_scores():
    one_hot = np.unique(TEXT) == TEXT[:, None]
    for y in TEXT, one_hot.astype(int):
        model = OneVsRestClassifier(LogisticRegression()).fit(FEATURES, y)
        expected = sk.ndcg_score(one_hot, model.predict_proba(FEATURES))
        assert scorer("ndcg")(model, FEATURES, y) == pytest.approx(expected)


def test_stored_scorers_load_and_score():
    stored = pickle.loads((ROOT / "tests/stored/format-1/model_selection.pickle").read_bytes())
    y = np.minimum(CLASSES, 1)
    model = GaussianNB().fit(FEATURES, y)
    y_pred = model.predict(FEATURES)
    assert stored["scorer"](model, FEATURES, y) == pytest.approx(
        sk.f1_score(y, y_pred, pos_label=0)
    )
    assert stored["suite_scorer"](model, FEATURES, y) == pytest.approx(
        {
            "mse": -sk.mean_squared_error(y, y_pred),
            "r2": sk.r2_score(y, y_pred),
        }
    )
