"""Early stopping in the real XGBoost and LightGBM, against the rounds scored one by one."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.base import clone
from sklearn.datasets import make_classification

import tallymark as tm
import tallymark.lightgbm
import tallymark.xgboost
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings(
    "ignore:X does not have valid", "ignore:The argument 'eval_set'", "ignore:.*gblinear"
)

ROUNDS, PATIENCE = 120, 6
FEATURES, CLASSES = make_classification(
    700, n_informative=6, n_classes=3, flip_y=0.15, random_state=1
)
WEIGHT = np.random.default_rng(0).random(300).astype(np.float32)
TASKS = {
    "f1": ("f1", CLASSES == 0, lambda y, p, **w: sk.f1_score(y, p[:, 1] > 0.5, **w)),
    "auc": (tm.roc_auc_score, CLASSES == 0, lambda y, p, **w: sk.roc_auc_score(y, p[:, 1], **w)),
    "mcc": (
        tm.MatthewsCorrcoef(),
        CLASSES,
        lambda y, p, **w: sk.matthews_corrcoef(y, p.argmax(1), **w),
    ),
    "loss": ("log_loss", CLASSES, lambda y, p, **w: -sk.log_loss(y, p, **w)),
    "r2": ("r2", CLASSES * 1.0, sk.r2_score),
    "mae": ("mae", CLASSES * 1.0, lambda y, p, **w: -sk.mean_absolute_error(y, p, **w)),
}
every_task = pytest.mark.parametrize(("metric", "target", "oracle"), TASKS.values(), ids=TASKS)


def best_round(scores):
    """Counting from 1, as patience finds it."""
    best = 0
    for k, score in enumerate(scores):
        best = k if score > scores[best] else best
        if k - best >= PATIENCE:
            return best + 1
    raise AssertionError("it never stops")


def scored_by_round(target, oracle, predict):
    scores = [oracle(target[400:], predict(k + 1), sample_weight=WEIGHT) for k in range(ROUNDS)]
    assert best_round(scores) > 1  # The wrong direction would keep the first round.
    return best_round(scores)


@every_task
def test_xgboost(metric, target, oracle):
    kind = xgboost.XGBRegressor if target.dtype == float else xgboost.XGBClassifier
    options = {"n_estimators": ROUNDS, "max_depth": 3, "n_jobs": 1}
    full = kind(**options).fit(FEATURES[:400], target[:400])
    predict = getattr(full, "predict_proba", full.predict)
    expected = scored_by_round(
        target, oracle, lambda k: predict(FEATURES[400:], iteration_range=(0, k))
    )

    model = kind(**options, **tallymark.xgboost.early_stopping(metric, PATIENCE))
    held_out = {"eval_set": [(FEATURES[400:], target[400:])], "sample_weight_eval_set": [WEIGHT]}
    for _ in range(2):
        model.fit(FEATURES[:400], target[:400], **held_out, verbose=False)
        assert pickle.loads(pickle.dumps(model)).best_iteration + 1 == expected
    booster = xgboost.train(
        full.get_xgb_params() | ({"num_class": 3} if target.dtype == int else {}),
        xgboost.DMatrix(FEATURES[:400], target[:400]),
        ROUNDS,
        evals=[(xgboost.DMatrix(FEATURES[400:], target[400:], weight=WEIGHT), "valid")],
        verbose_eval=False,
        **tallymark.xgboost.early_stopping(metric, PATIENCE, native=True),
    )
    assert booster.num_boosted_rounds() == expected


@every_task
def test_lightgbm(metric, target, oracle):
    kind = lightgbm.LGBMRegressor if target.dtype == float else lightgbm.LGBMClassifier
    options = {
        "n_estimators": ROUNDS,
        "learning_rate": 0.3,
        "num_leaves": 6,
        "n_jobs": 1,
        "verbose": -1,
    }
    full = kind(**options).fit(FEATURES[:400], target[:400])
    predict = getattr(full, "predict_proba", full.predict)
    expected = scored_by_round(target, oracle, lambda k: predict(FEATURES[400:], num_iteration=k))

    held_out = {"eval_set": [(FEATURES[400:], target[400:])], "eval_sample_weight": [WEIGHT]}
    stopping = tallymark.lightgbm.early_stopping(metric, PATIENCE)
    assert (
        kind(**options).fit(FEATURES[:400], target[:400], **held_out, **stopping).best_iteration_
        == expected
    )
    train = lightgbm.Dataset(FEATURES[:400], target[:400])
    booster = lightgbm.train(
        full.booster_.params,
        train,
        valid_sets=[train.create_valid(FEATURES[400:], target[400:], weight=WEIGHT)],
        **tallymark.lightgbm.early_stopping(metric, PATIENCE, native=True),
    )
    assert booster.best_iteration == expected


def test_what_cannot_be_watched():
    for metric, message in (
        (["f1", "auc"], "one metric"),
        (sk.f1_score, "which way"),
        ("roc_curve", "one number"),
    ):
        with pytest.raises(tm.InputError, match=message):
            tallymark.xgboost.early_stopping(metric, 5)


TRAIN, VALID = slice(400), slice(400, None)
BINARY = (CLASSES == 0).astype(int)
FEW_ROUNDS = {"n_estimators": 4, "n_jobs": 1}


def get_curve(history, name):
    return np.array(list(history.values())[-1][name])


def fit_xgboost(metric, y, **options):
    """The value of the round that is kept, and that round's model."""
    keywords = tallymark.xgboost.early_stopping(metric, 4)
    model = clone(xgboost.XGBClassifier(**FEW_ROUNDS | options, **keywords))
    model.fit(FEATURES[TRAIN], y[TRAIN], eval_set=[(FEATURES[VALID], y[VALID])], verbose=False)
    return model.best_score, model


def fit_lightgbm(metric, y, classes=None, uses_eval_y=False, valid=VALID, **options):
    keywords = tallymark.lightgbm.early_stopping(metric, 4, classes=classes)
    if uses_eval_y:
        keywords |= {"eval_X": FEATURES[valid], "eval_y": y[valid]}
    else:
        keywords |= {"eval_set": [(FEATURES[valid], y[valid])]}
    model = lightgbm.LGBMClassifier(**FEW_ROUNDS, learning_rate=0.5, verbose=-1, **options)
    model.fit(FEATURES[TRAIN], y[TRAIN], **keywords)
    (value,) = model.best_score_["valid_0"].values()
    return value, model


def build_class_cases(first, second, third):
    """Metrics that name a class, with an oracle of labels, predicted labels and probabilities."""
    binary, multiclass = (
        np.array([first, second])[BINARY],
        np.array([first, second, third])[CLASSES],
    )
    return [
        (
            tm.F1Score(pos_label=first),
            binary,
            lambda y, labels, _: sk.f1_score(y, labels, pos_label=first),
        ),
        (
            tm.RecallScore(pos_label=first, threshold=0.75),
            binary,
            lambda y, _, p: sk.recall_score(y == first, p[:, 0] > 0.75),
        ),
        (
            tm.AveragePrecisionScore(pos_label=first),
            binary,
            lambda y, _, p: sk.average_precision_score(y == first, p[:, 0]),
        ),
        (tm.LogLoss(labels=[third, first, second]), multiclass, lambda y, _, p: sk.log_loss(y, p)),
        (
            tm.F1Score(average="macro", labels=[second, first]),
            multiclass,
            lambda y, labels, _: sk.f1_score(y, labels, average="macro", labels=[first, second]),
        ),
        (
            tm.F1Score(average="macro", exclude=first),
            multiclass,
            lambda y, labels, _: sk.f1_score(y, labels, average="macro", labels=[second, third]),
        ),
        (
            tm.Accuracy(ignore_index=second),
            multiclass,
            lambda y, labels, _: (y == labels)[y != second].mean(),
        ),
    ]


def assert_matches_oracle(value, model, y, oracle):
    outputs = model.predict(FEATURES[VALID]), model.predict_proba(FEATURES[VALID])
    assert value == pytest.approx(oracle(y[VALID], *outputs), rel=1e-6)


@pytest.mark.parametrize(("metric", "y", "oracle"), build_class_cases(0, 1, 2))
def test_xgboost_scores_the_named_class(metric, y, oracle):
    assert_matches_oracle(*fit_xgboost(metric, y), y, oracle)


@pytest.mark.parametrize(
    ("metric", "y", "oracle"), build_class_cases(1, 2, 3) + build_class_cases("a", "b", "c")
)
def test_lightgbm_scores_the_named_class(metric, y, oracle):
    if len(metric.labels or ()) == 3:  # Complete labels give the classes.
        assert_matches_oracle(*fit_lightgbm(metric, y), y, oracle)
    else:
        with pytest.raises(tm.InputError, match=r"classes=np\.unique\(y\)"):
            fit_lightgbm(metric, y)
    assert_matches_oracle(*fit_lightgbm(metric, y, np.unique(y)), y, oracle)


def test_lightgbm_takes_boolean_labels_and_a_series_of_classes():
    y = BINARY == 1
    for metric, classes in (tm.F1Score(pos_label=False), None), ("f1:pos_label=0", pd.Series(y)):
        value, model = fit_lightgbm(metric, y, classes)
        assert value == pytest.approx(sk.f1_score(~y[VALID], ~model.predict(FEATURES[VALID])))


def test_lightgbm_does_not_encode_eval_y():
    y, options = BINARY + 1, {"uses_eval_y": True, "metrics": "None"}
    value, model = fit_lightgbm("f1:pos_label=1", y, [1, 2], **options)
    assert value == pytest.approx(sk.f1_score(y[VALID], model.predict(FEATURES[VALID])))
    y = CLASSES + 1
    with pytest.raises(tm.InputError, match=r"classes=np\.unique\(y\)"):
        fit_lightgbm("accuracy", y, **options)
    with pytest.raises(tm.InputError, match="a row of every class"):
        fit_lightgbm("accuracy", y, np.unique(y), valid=y < 3, **options)
    with pytest.raises(tm.InputError, match="classes has 2 labels"):
        fit_lightgbm("accuracy", y, [1, 2], **options)
    value, model = fit_lightgbm("accuracy", y, np.unique(y), **options)
    assert value == pytest.approx(model.score(FEATURES[VALID], y[VALID]))


def compute_logistic_gradients(y_true, margins):
    probabilities = expit(margins)
    return probabilities - y_true, probabilities * (1 - probabilities)


MARGIN_ORACLES = {
    "f1": lambda y, margins: sk.f1_score(y, margins > 0),
    "f1:threshold=0": lambda y, margins: sk.f1_score(y, margins > 0),
    "log_loss": lambda y, margins: sk.log_loss(y, expit(margins)),
    "log_loss:from_logits=True": lambda y, margins: sk.log_loss(y, expit(margins)),
    "hinge_loss": sk.hinge_loss,
    "auc:pos_label=0": sk.roc_auc_score,
}


@pytest.mark.parametrize("metric", MARGIN_ORACLES)
@pytest.mark.parametrize(
    "objective", ["binary:logistic", "binary:logitraw", compute_logistic_gradients]
)
def test_xgboost_gives_each_metric_margins_or_probabilities(metric, objective):
    value, model = fit_xgboost(metric, BINARY, objective=objective)
    margins = model.predict(FEATURES[VALID], output_margin=True)
    assert value == pytest.approx(MARGIN_ORACLES[metric](BINARY[VALID], margins), rel=1e-5)


def test_xgboost_gives_probabilities_for_an_objective_that_predicts_labels():
    value, model = fit_xgboost("log_loss", CLASSES, objective="multi:softmax")
    probabilities = softmax(model.predict(FEATURES[VALID], output_margin=True), axis=1)
    assert value == pytest.approx(sk.log_loss(CLASSES[VALID], probabilities), rel=1e-5)


def test_xgboost_scores_a_multilabel_matrix():
    y = np.stack([BINARY, FEATURES[:, 0] > 0], axis=1)
    value, model = fit_xgboost("f1:average=macro", y)
    expected = sk.f1_score(y[VALID], model.predict(FEATURES[VALID]), average="macro")
    assert value == pytest.approx(expected)


def train_xgboost_on_margins(metric):
    valid = xgboost.DMatrix(FEATURES[VALID], BINARY[VALID])
    booster = xgboost.train(
        {"nthread": 1},
        xgboost.DMatrix(FEATURES[TRAIN], BINARY[TRAIN]),
        4,
        obj=lambda margins, data: compute_logistic_gradients(data.get_label(), margins),
        evals=[(valid, "valid")],
        verbose_eval=False,
        **tallymark.xgboost.early_stopping(metric, 4, native=True),
    )
    return booster.best_score, booster.predict(valid)


def train_lightgbm_on_margins(metric, objective=compute_logistic_gradients):
    value, model = fit_lightgbm(metric, BINARY, [0, 1], objective=objective)
    return value, model.predict(FEATURES[VALID], raw_score=True)


@pytest.mark.parametrize("metric", MARGIN_ORACLES)
@pytest.mark.parametrize("train", [train_xgboost_on_margins, train_lightgbm_on_margins])
def test_margins_of_an_unknown_link_need_an_option(metric, train):
    if advice := {"f1": "threshold=0", "log_loss": "from_logits=True"}.get(metric):
        with pytest.raises(tm.InputError, match=advice):
            train(metric)
        metric = f"{metric}:{advice}"
    value, margins = train(metric)
    assert value == pytest.approx(MARGIN_ORACLES[metric](BINARY[VALID], margins), rel=1e-5)


@pytest.mark.parametrize("metric", MARGIN_ORACLES)
def test_lightgbm_recovers_margins_from_probabilities(metric):
    value, margins = train_lightgbm_on_margins(metric, "binary")
    assert value == pytest.approx(MARGIN_ORACLES[metric](BINARY[VALID], margins), rel=1e-6)


GROUP_SIZES = np.array([1, 9, 40, 50, 200])
QUERY_WEIGHTS = np.array([1.0, 2, 0.5, 3, 1])
QUERY_ROWS = np.split(np.arange(300), GROUP_SIZES.cumsum()[:-1])
RELEVANCE = np.where(
    np.arange(700) == 400, 0, CLASSES
)  # The query of one row has no relevant item.
QUERY_METRICS = [
    (
        "ndcg:k=5",
        RELEVANCE,
        lambda y, scores: sk.ndcg_score([y], [scores], k=5) if len(y) > 1 else 0,
    ),
    (
        tm.PerUnit("auc"),
        (RELEVANCE > 0) * 1,
        lambda y, scores: sk.roc_auc_score(y, scores) if len(set(y)) > 1 else np.nan,
    ),
]


def average_over_queries(oracle, y, scores, weights):
    values = np.array([oracle(y[rows], scores[rows]) for rows in QUERY_ROWS])
    return np.ma.average(np.ma.masked_invalid(values), weights=weights)


@pytest.mark.parametrize(("metric", "y", "oracle"), QUERY_METRICS)
@pytest.mark.parametrize("weights", [None, QUERY_WEIGHTS])
def test_rankers(metric, y, oracle, weights):
    data = {"X": FEATURES[TRAIN], "y": y[TRAIN], "group": [20] * 20}
    data |= {"eval_set": [(FEATURES[VALID], y[VALID])], "eval_group": [GROUP_SIZES]}
    row_weights = None if weights is None else [np.repeat(weights, GROUP_SIZES)]
    xgb = xgboost.XGBRanker(**FEW_ROUNDS, **tallymark.xgboost.early_stopping(metric, 4))
    xgb.fit(**data, sample_weight_eval_set=[weights], verbose=False)
    lgb = lightgbm.LGBMRanker(**FEW_ROUNDS, verbose=-1)
    lgb.fit(**data, eval_sample_weight=row_weights, **tallymark.lightgbm.early_stopping(metric, 4))
    for model, value in (xgb, xgb.best_score), (lgb, *lgb.best_score_["valid_0"].values()):
        scores = model.predict(FEATURES[VALID])
        assert value == pytest.approx(average_over_queries(oracle, y[VALID], scores, weights))


def test_a_ranking_metric_needs_queries():
    with pytest.raises(tm.InputError, match="Train a ranker, or pass group="):
        fit_xgboost("ndcg", BINARY)


def test_a_classification_metric_needs_a_classification_objective():
    model = xgboost.XGBRegressor(**FEW_ROUNDS, **tallymark.xgboost.early_stopping("accuracy", 4))
    with pytest.raises(tm.InputError, match="multiclass objective"):
        model.fit(FEATURES, CLASSES, eval_set=[(FEATURES, CLASSES)], verbose=False)


def test_xgboost_cv_stops_at_the_best_mean():
    data, params = xgboost.DMatrix(FEATURES, BINARY), {"objective": "binary:logistic", "nthread": 1}
    expected = xgboost.cv(params, data, 60, metrics="auc", early_stopping_rounds=2)
    keywords = tallymark.xgboost.early_stopping("auc", 2, native=True)
    actual = xgboost.cv(params, data, 60, **keywords)
    assert len(actual) < 58
    np.testing.assert_allclose(actual["test-auc-mean"], expected["test-auc-mean"])


def test_cv_of_rankers_equals_the_hosts_ndcg():
    """The hosts score a query with no relevant item as 1, so every query has one."""
    metric, group_sizes = tm.NdcgScore(gain="exponential", name="ours"), [35] * 20
    data = xgboost.DMatrix(FEATURES, CLASSES, group=group_sizes)
    keywords = tallymark.xgboost.early_stopping(metric, 9, native=True)
    params = {"objective": "rank:ndcg", "booster": "gblinear", "nthread": 1}  # No tied scores.
    curves = xgboost.cv(params, data, 3, metrics="ndcg@35", **keywords)
    np.testing.assert_allclose(curves["test-ours-mean"], curves["test-ndcg@35-mean"], rtol=1e-6)

    data = lightgbm.Dataset(FEATURES, CLASSES, group=group_sizes)
    keywords = tallymark.lightgbm.early_stopping(metric, 9, native=True)
    params = {"objective": "lambdarank", "eval_at": 35, "linear_tree": True, "verbose": -1}
    curves = lightgbm.cv(params | {"num_threads": 1}, data, 5, nfold=2, **keywords)
    # The first tree has constant leaves, and LightGBM does not average over ties.
    assert curves["valid ours-mean"][-1] == pytest.approx(curves["valid ndcg@35-mean"][-1])


@pytest.mark.parametrize("options", [{"booster": "gblinear"}, {"rate_drop": 0.5}])
def test_xgboost_keeps_the_best_model_where_a_slice_is_not_it(options):
    value, model = fit_xgboost("log_loss", BINARY, n_estimators=40, learning_rate=1, **options)
    curve = get_curve(model.evals_result(), "log_loss")
    assert value == curve.min() < curve[-1]
    probabilities = pickle.loads(pickle.dumps(model)).predict_proba(FEATURES[VALID])
    assert value == pytest.approx(sk.log_loss(BINARY[VALID], probabilities), rel=1e-6)


def test_xgboost_keeps_every_digit_of_a_small_error():
    y = FEATURES[:, 0] * 1e-2
    model = xgboost.XGBRegressor(**FEW_ROUNDS, **tallymark.xgboost.early_stopping("mse", 4))
    model.fit(FEATURES, y, eval_set=[(FEATURES, y)], verbose=False)
    expected = sk.mean_squared_error(y, model.predict(FEATURES))
    assert model.best_score == pytest.approx(expected, rel=1e-5)


def test_xgboost_evaluates_each_round_through_booster_eval_set(tmp_path):
    """The adapter wraps that method, and a checkpoint must not hold the wrapper."""
    keywords = tallymark.xgboost.early_stopping("rmse", 4)
    keywords["callbacks"].insert(
        0, xgboost.callback.TrainingCheckPoint(tmp_path, as_pickle=True, interval=1)
    )
    data, history = xgboost.DMatrix(FEATURES, BINARY), {}
    booster = xgboost.train(
        {}, data, 3, evals=[(data, "valid")], evals_result=history, verbose_eval=False, **keywords
    )
    assert len(get_curve(history, "rmse")) == 3  # The built-in metric has this name too.
    checkpoint = pickle.loads(max(tmp_path.iterdir()).read_bytes())
    assert "eval_set" not in vars(booster) | vars(checkpoint)


def test_a_metric_object_as_eval_metric_is_told_of_the_adapter():
    model = xgboost.XGBRegressor(**FEW_ROUNDS, eval_metric=tm.MeanAbsoluteError())
    with pytest.raises(AttributeError, match=r"tallymark\.xgboost\.early_stopping"):
        model.fit(FEATURES, BINARY, eval_set=[(FEATURES, BINARY)])


def test_stored_xgboost_keywords_load_and_fit():
    stored = pickle.loads((ROOT / "tests/stored/format-1/model_selection.pickle").read_bytes())
    model = xgboost.XGBClassifier(**FEW_ROUNDS, **stored["xgboost"])
    model.fit(FEATURES, BINARY, eval_set=[(FEATURES, BINARY)], verbose=False)
    assert model.best_score == pytest.approx(sk.f1_score(BINARY, model.predict(FEATURES)), abs=1e-6)
