import copy
import math
import pickle

import numpy as np
import pytest
import torch
import transformers
from accelerate.state import PartialState
from sklearn import metrics as sk
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import EvalPrediction

import tallymark as tm
from tallymark.transformers import ComputeMetrics, EvaluationCallback
from tests.cases import CASES, probability_rows
from tests.support import ROOT, run_python


def evaluate(model, rows, compute_metrics, folder, streams):
    arguments = transformers.TrainingArguments(
        folder,
        per_device_eval_batch_size=1,
        batch_eval_metrics=streams,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, compute_metrics=compute_metrics)
    trainer.evaluate(rows[:2])  # Its rows must not reach the next evaluation.
    return trainer.evaluate(rows)


@pytest.mark.parametrize("streams", [False, True])
def test_a_causal_model_with_ragged_batches(streams, tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=7, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    rows = [
        {"input_ids": ids, "labels": ids.clone()}
        for ids in (torch.randint(7, (n,)) for n in (5, 9, 4, 12))
    ]
    rows[1]["labels"][:3] = -100
    logits = torch.cat([model(row["input_ids"][None]).logits[0, :-1] for row in rows])
    labels = torch.cat([row["labels"][1:] for row in rows])
    suite = tm.Suite([tm.Accuracy(), tm.Perplexity(from_logits=True, name="perplexity")])
    logs = evaluate(model, rows, ComputeMetrics(suite, shift=True), tmp_path, streams)
    assert (
        logs["eval_accuracy"]
        == (logits.argmax(1) == labels).sum().item() / (labels >= 0).sum().item()
    )
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert logs["eval_perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)
    with pytest.raises(tm.InputError, match="shift=True"):
        evaluate(model, rows, ComputeMetrics(suite), tmp_path, streams)


@pytest.mark.parametrize("streams", [False, True])
def test_a_classifier_with_more_outputs_than_logits(streams, tmp_path):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = transformers.BertConfig(
        vocab_size=9, num_labels=3, output_hidden_states=True, initializer_range=1.0, **sizes
    )
    model = transformers.BertForSequenceClassification(config).eval()
    ids, labels = torch.randint(1, 9, (12, 4)), torch.arange(12) % 3
    rows = [{"input_ids": row, "labels": label} for row, label in zip(ids, labels, strict=True)]
    metric = tm.F1Score(average="macro", name="f1")
    logs = evaluate(model, rows, ComputeMetrics(metric), tmp_path, streams)
    assert logs["eval_f1"] == metric.score(labels, model(ids).logits)


def test_tokens_that_were_already_reduced_to_ids():
    batch = EvalPrediction(np.array([[2, 3, 0], [1, 1, -100]]), np.array([[9, 2, 3], [9, 4, -100]]))
    metric = tm.F1Score(average="micro", name="f1")
    assert ComputeMetrics(metric, shift=True)(batch) == {"f1": 2 / 3}
    assert ComputeMetrics(metric, shift=False)(batch) == {"f1": 0}


def test_a_regression_target_of_minus_100_counts_unless_it_is_padding():
    compute = ComputeMetrics(tm.MeanAbsoluteError(name="mae"))
    assert compute(EvalPrediction(np.array([[0.0], [0.0]]), np.array([-100.0, 0]))) == {"mae": 50}
    assert compute(EvalPrediction(np.array([[-90.0, -100]]), np.array([[-100.0, -100]]))) == {
        "mae": 10
    }


def test_an_empty_evaluation_set():
    logs = ComputeMetrics(tm.Accuracy())(EvalPrediction(np.zeros((0, 3)), np.zeros(0, int)))
    assert math.isnan(logs["accuracy"])


class Identity(torch.nn.Module):
    """Its logits are its input. An auxiliary loss comes before them."""

    def __init__(self):
        super().__init__()
        self.unused, self.breaks_at = torch.nn.Parameter(torch.zeros(())), None

    def forward(self, x, labels):
        if self.breaks_at is not None and (x == self.breaks_at).any():
            raise MemoryError
        return {"loss": x.sum(), "aux_loss": x.mean(), "logits": x}


def trainer_for(compute_metrics, folder, size=2, **options):
    arguments = transformers.TrainingArguments(
        folder,
        per_device_eval_batch_size=size,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    return transformers.Trainer(Identity(), arguments, compute_metrics=compute_metrics)


def rows_of(truth, scores):
    return [
        {"x": torch.tensor(x), "labels": torch.tensor(y)}
        for y, x in zip(truth, scores, strict=True)
    ]


WAYS = [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}]


def test_a_broken_evaluation_leaves_no_rows_behind(tmp_path):
    trainer = trainer_for(ComputeMetrics("accuracy"), tmp_path, batch_eval_metrics=True)
    trainer.model.breaks_at = 7
    with pytest.raises(MemoryError):
        trainer.evaluate(rows_of([1] * 5, [[1.0, 0]] * 4 + [[7.0, 0]]))
    assert trainer.evaluate(rows_of([0] * 4, [[1.0, 0]] * 4))["eval_accuracy"] == 1


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_keys_by_class_and_by_group(way, size, tmp_path, rng):
    (truth, scores), sites = probability_rows(rng, 41), rng.choice(["north", "south"], 41)
    members = [
        tm.RecallScore(average=None, zero_division=0),
        tm.F1Score(average="macro", labels=range(4)),
    ]
    compute = ComputeMetrics(tm.Grouped(tm.Suite(members)), groups=sites, class_names="wxyz")
    logs = trainer_for(compute, tmp_path, size, **way).evaluate(rows_of(truth, scores))
    for site in "north", "south":
        own = truth[sites == site], scores[sites == site].argmax(1)
        assert logs[f"eval_f1_score_macro/{site}"] == pytest.approx(
            sk.f1_score(*own, average="macro")
        )
        found = [logs[f"eval_recall_score/{site}/{name}"] for name in "wxyz"]
        assert found == pytest.approx(sk.recall_score(*own, average=None))
    with pytest.raises(tm.InputError, match="groups has 41 values"):
        trainer_for(compute, tmp_path, size, **way).evaluate(rows_of(truth, scores)[1:])


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_regression_after_an_auxiliary_loss(way, tmp_path):
    rows = rows_of([1.0, 2.0, 3.0], [[1.0], [2.0], [6.0]])
    assert (
        trainer_for(ComputeMetrics(tm.mean_absolute_error), tmp_path, **way).evaluate(rows)[
            "eval_mean_absolute_error"
        ]
        == 1
    )
    assert (
        trainer_for(ComputeMetrics("mae", output=1), tmp_path, 1, **way).evaluate(rows)["eval_mae"]
        == 1
    )


def test_outputs_that_could_both_be_meant():
    with pytest.raises(tm.InputError, match="output="):
        ComputeMetrics("mae")(EvalPrediction((np.zeros(3), np.zeros((3, 1))), np.zeros(3)))


@pytest.mark.parametrize("case", [c for c in CASES if c.metric().is_scalar], ids=str)
def test_every_metric_streams(case, rng):
    truth, pred = case.data(rng, 60)
    compute = ComputeMetrics(case.metric(name="it"), shift=False)
    if truth.ndim == 2 and pred.dtype.kind == "i":
        pred = pred.astype(float)  # Or they would be taken for the ids of tokens.
    for rows, is_last in (slice(25), False), (slice(25, None), True):
        logs = compute(EvalPrediction(torch.tensor(pred[rows]), torch.tensor(truth[rows])), is_last)
    assert logs == {"it": pytest.approx(case.oracle(truth, pred))}


class TokenClassifier(torch.nn.Module):
    """Predicts the first token of each row as its class."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, input_ids, labels):
        if (input_ids == 7).any():
            raise MemoryError
        return {"loss": self.unused * 0, "logits": torch.eye(2)[input_ids[:, 0]]}


def collate_first_tokens(rows):
    return {
        "input_ids": torch.tensor([row["input_ids"][:1] for row in rows]),
        "labels": torch.tensor([row["labels"] for row in rows]),
    }


def create_ragged_rows(count):
    """The rows, and as their groups whether `TokenClassifier` predicts their label."""
    rng = np.random.default_rng(0)
    is_right = rng.random(count) < 0.5
    rows = [{"input_ids": [1] * rng.integers(1, 9), "labels": int(label)} for label in is_right]
    return rows, np.where(is_right, "right", "wrong")


def create_trainer(compute_metrics, output_directory, kind=transformers.Trainer, **options):
    is_seq2seq = issubclass(kind, transformers.Seq2SeqTrainer)
    arguments = (
        transformers.Seq2SeqTrainingArguments if is_seq2seq else transformers.TrainingArguments
    )(output_directory, per_device_eval_batch_size=2, use_cpu=True, disable_tqdm=True, **options)
    return kind(TokenClassifier(), arguments, collate_first_tokens, compute_metrics=compute_metrics)


BY_LENGTH = {"train_sampling_strategy": "group_by_length"}
PERSISTENT = {
    "dataloader_num_workers": 1,
    "dataloader_persistent_workers": True,
    "dataloader_multiprocessing_context": "fork",
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("options", [*WAYS, PERSISTENT], ids=str)
def test_groups_follow_rows_that_are_grouped_by_length(options, tmp_path):
    rows, groups = create_ragged_rows(41)
    compute = ComputeMetrics(tm.Grouped(tm.Accuracy()), groups=groups)
    trainer = create_trainer(compute, tmp_path, **BY_LENGTH, **options)
    for _ in range(2):
        logs = trainer.evaluate(rows)
        assert (logs["eval_accuracy/right"], logs["eval_accuracy/wrong"]) == (1, 0)
    assert trainer.predict(copy.deepcopy(rows)).metrics["test_accuracy/right"] == 1


def test_groups_of_another_set_or_in_an_unknown_order_are_refused(tmp_path):
    class ShufflingTrainer(transformers.Trainer):
        def get_eval_dataloader(self, rows):
            loader = DataLoader(rows, 2, shuffle=True, collate_fn=collate_first_tokens)
            return self.accelerator.prepare(loader)

    (rows, groups), metric = create_ragged_rows(9), tm.Grouped(tm.Accuracy())
    sets = {"first": rows, "second": rows[::-1]}
    with pytest.raises(tm.InputError, match="another evaluation set"):
        create_trainer(ComputeMetrics(metric, groups=groups), tmp_path).evaluate(sets)
    compute = ComputeMetrics(metric, groups=groups)
    with pytest.raises(tm.InputError, match=r"RandomSampler.*a function"):
        create_trainer(compute, tmp_path, ShufflingTrainer).evaluate(rows)
    compute = ComputeMetrics(metric, groups=lambda prediction: prediction.label_ids)
    logs = create_trainer(compute, tmp_path, ShufflingTrainer).evaluate(sets)
    assert (logs["eval_second_accuracy/1"], logs["eval_second_accuracy/0"]) == (1, 0)
    with pytest.raises(tm.InputError, match="returned 10 values for 9 rows"):
        create_trainer(ComputeMetrics(metric, groups=lambda _: [0] * 10), tmp_path).evaluate(rows)


def test_trainer_reads_default_callbacks_and_groups_need_the_callback(tmp_path):
    rows, groups = create_ragged_rows(9)
    compute = ComputeMetrics(tm.Grouped(tm.Accuracy()), groups=groups)
    trainer = create_trainer(compute, tmp_path, **BY_LENGTH)
    assert trainer.pop_callback(EvaluationCallback), "transformers.trainer.DEFAULT_CALLBACKS"
    with pytest.raises(tm.InputError, match="add_callback"):
        trainer.evaluate(rows)
    trainer.add_callback(EvaluationCallback)
    assert trainer.evaluate(rows)["eval_accuracy/right"] == 1


GROUPED_ROWS = EvalPrediction(np.eye(2)[[0, 1, 1]], np.array([0, 0, 1]))
GROUPED_LOGS = {"accuracy/a": 0.5, "accuracy/b": 1}


def test_a_direct_call_takes_groups_in_row_order_unless_a_trainer_may_run(monkeypatch, tmp_path):
    metric, groups = tm.Grouped(tm.Accuracy()), ["a", "a", "b"]
    compute = ComputeMetrics(metric, groups=groups)
    with monkeypatch.context() as patch:
        patch.setattr(PartialState, "_shared_state", {})
        assert compute(GROUPED_ROWS) == GROUPED_LOGS
        assert compute(EvalPrediction(np.eye(2)[[1, 1, 1]], np.ones(3, int)))["accuracy/a"] == 1
    create_trainer(None, tmp_path)
    with pytest.raises(tm.InputError, match="groups=lambda prediction: groups"):
        compute(GROUPED_ROWS)
    assert ComputeMetrics(metric, groups=lambda prediction: groups)(GROUPED_ROWS) == GROUPED_LOGS


def test_a_pickle_holds_only_the_configuration(tmp_path):
    rows, groups = create_ragged_rows(9)
    compute = ComputeMetrics(tm.Grouped(tm.Accuracy()), groups=groups)
    create_trainer(compute, tmp_path).evaluate(rows)
    data = pickle.dumps(compute)
    assert b"input_ids" not in data
    # The attributes that 653feac pickled.
    names = "_metric", "_keys", "_shift", "_given_output", "_readings", "_has_classes", "_output"
    legacy = object.__new__(ComputeMetrics)
    state = {name: getattr(compute, name) for name in names}
    legacy.__setstate__(state | {"_groups": groups, "_loop": None, "_rows": 0})
    for restored in pickle.loads(data), legacy:
        assert create_trainer(restored, tmp_path).evaluate(rows)["eval_accuracy/right"] == 1


@pytest.mark.parametrize("options", [{}, BY_LENGTH, {"batch_eval_metrics": True}], ids=str)
def test_the_error_for_a_dropped_batch_names_the_option(options, tmp_path):
    (rows, groups), metric = create_ragged_rows(9), tm.Grouped(tm.Accuracy())
    options = options | {"dataloader_drop_last": True}
    with pytest.raises(tm.InputError, match=r"9 values for 8 rows.*dataloader_drop_last=False"):
        create_trainer(ComputeMetrics(metric, groups=groups), tmp_path, **options).evaluate(rows)
    compute = ComputeMetrics(metric, groups=lambda prediction: prediction.label_ids)
    assert create_trainer(compute, tmp_path, **options).evaluate(rows)["eval_accuracy/1"] == 1


def test_an_aborted_pass_over_the_same_dataloader_leaves_no_rows(tmp_path):
    rows = [{"input_ids": [token], "labels": 0} for token in (1, 1, 1, 1, 7)]
    trainer = create_trainer(ComputeMetrics("accuracy"), tmp_path, batch_eval_metrics=True)
    loader = trainer.get_eval_dataloader(rows)
    with pytest.raises(MemoryError):
        trainer.evaluation_loop(loader, "Evaluation")
    for row in rows:
        row["input_ids"] = [0]
    assert trainer.evaluation_loop(loader, "Evaluation").metrics["eval_accuracy"] == 1


def create_t5(pad_id):
    torch.manual_seed(3)
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=6, decoder_start_token_id=0, pad_token_id=pad_id, dropout_rate=0, **sizes
    )
    return transformers.T5ForConditionalGeneration(config)


def collate_targets(rows):
    labels = [torch.tensor(row["labels"]) for row in rows]
    return {
        "input_ids": torch.tensor([row["input_ids"] for row in rows]),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


TARGETS = {2: [3, 1], 3: [4, 2, 5, 1], 4: [5, 3, 1]}  # 1 ends a sequence.
TRANSLATIONS = [{"input_ids": [token], "labels": labels} for token, labels in TARGETS.items()]


@pytest.fixture(scope="module")
def t5_weights():
    """Trained until it generates `TARGETS`."""
    model, batch = create_t5(0), collate_targets(TRANSLATIONS)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    for token, labels in TARGETS.items():
        assert model.generate(torch.tensor([[token]]), max_length=8).tolist() == [[0, *labels]]
    return model.state_dict()


def create_generating_trainer(model, compute_metrics, output_directory, **options):
    arguments = transformers.Seq2SeqTrainingArguments(
        output_directory, per_device_eval_batch_size=2, use_cpu=True, disable_tqdm=True,
        predict_with_generate=True, **options,
    )  # fmt: skip
    return transformers.Seq2SeqTrainer(
        model, arguments, collate_targets, compute_metrics=compute_metrics
    )


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize("pad_id", [0, 1], ids=["own pad id", "pad id ends sequences"])
@pytest.mark.parametrize("options", WAYS, ids=str)
def test_generated_tokens_align_with_their_labels(options, pad_id, t5_weights, tmp_path):
    model = create_t5(pad_id)
    model.load_state_dict(t5_weights)
    trainer = create_generating_trainer(
        model, ComputeMetrics("accuracy", shift=False), tmp_path, **options
    )
    assert trainer.evaluate(TRANSLATIONS)["eval_accuracy"] == 1
    rows = [{"input_ids": [2], "labels": [4, 1]}, *TRANSLATIONS[1:]]
    assert trainer.predict(rows).metrics["test_accuracy"] == 8 / 9
    model.generation_config.max_length = 2  # The start token and one more.
    assert trainer.evaluate(TRANSLATIONS[1:2])["eval_accuracy"] == (1 + pad_id) / 4


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_generated_tokens_that_cannot_be_aligned_are_refused(tmp_path):
    compute = ComputeMetrics("accuracy", shift=True)
    with pytest.raises(tm.InputError, match="shift=False"):
        create_generating_trainer(create_t5(0), compute, tmp_path).evaluate(TRANSLATIONS)
    config = transformers.GPT2Config(
        vocab_size=7, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0, pad_token_id=0
    )
    trainer = create_generating_trainer(transformers.GPT2LMHeadModel(config), compute, tmp_path)
    rows = [{"input_ids": [2, 3], "labels": [2, 3]}]
    with pytest.raises(tm.InputError, match="predict_with_generate=False"):
        trainer.evaluate(rows)
    trainer.args.predict_with_generate = False
    logits = trainer.model(torch.tensor([[2, 3]])).logits
    assert trainer.evaluate(rows)["eval_accuracy"] == (logits[0, 0].argmax() == 3)
    generated = EvalPrediction(np.array([[0, 3, 1], [0, 4, 1]]), np.array([[3, 1, 0], [4, 1, 0]]))
    with pytest.raises(tm.InputError, match="same token"):
        ComputeMetrics("accuracy", shift=False)(generated)


def test_two_processes_count_each_row_once(tmp_path):
    assert run_python(ROOT / "tests/adapters/transformers_ranks.py", tmp_path).split() == ["ok"] * 2
