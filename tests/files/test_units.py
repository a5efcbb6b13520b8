"""`--unit`, and TREC files against trec_eval's own code."""

import gzip
from pathlib import Path

import polars as pl
import pytest
import pytrec_eval

import tallymark as tm
from tests.cases import binary_scores
from tests.files.doors import DOORS
from tests.support import assert_same

THEIR_NAMES = {
    "ndcg:k=10": "ndcg_cut_10", "map": "map", "mrr": "recip_rank", "precision_at_k:k=10": "P_10",
    "recall_at_k:k=100": "recall_100", "hit_rate:k=10": "success_10", "ndcg": "ndcg",
}  # fmt: skip


@pytest.fixture
def table(rng):
    truth, scores = binary_scores(rng, 600)
    users = rng.integers(0, 90, 600)
    return {"label": truth, "score": scores, "user": users, "site": rng.integers(0, 2, 600)}


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_every_door_gives_what_arrays_give(door, table):
    truth, scores, users, sites = table.values()
    suite = tm.Suite({"auc": tm.PerUnit("auc"), "ndcg:k=3": tm.NdcgScore(k=3)})
    report = tm.evaluate(door(table), metrics=list(suite), unit="user", by="site", intervals=True)
    assert_same(report.metrics, suite(truth, scores, units=users))
    by_site = tm.Grouped(suite)(truth, scores, groups=sites, units=users)
    assert_same({each.by["site"]: each.metrics for each in report.groups}, by_site)
    assert (report.rows, report.units["auc"]) == (600, (len(set(users)), suite["auc"].left_out))
    expected = tm.interval(suite, truth, scores, units=users)
    for name, found in report.intervals.items():
        assert found[:3] == pytest.approx(expected[name][:3], abs=0.01)


def test_the_commands(table, command, rng):
    frame = pl.DataFrame(table).with_columns(other=rng.random(600), fold=table["user"] % 5)
    frame.write_csv("p.csv")
    found = command("score", "p.csv", "--unit", "user", "--format", "json")
    assert list(found.json["metrics"]) == ["auc", "average_precision"]
    assert f"auc has no value in {found.json['units']['auc']['left_out']} of 90 units" in found.err
    ranked = "p.csv", "--models", "other,score", "--unit", "user", "--metric", "map"
    for more in (), ("--fold", "fold"), ("--cluster", "fold"):
        assert "score is the best" in command("leaderboard", *ranked, *more).out
    assert "B is better" in command("compare", *ranked, "--by", "site").out
    assert "or --unit to name" in command("score", "p.csv", "--metric", "mrr").error
    assert "TREC" in command("score", "p.csv", "--unit", "user", "--metric", "map:ties=trec").error


def written(rng, name):
    """A run whose scores often tie, or would in single precision. It lacks query 7."""
    run = {
        str(query): {
            f"d{k}": float(rng.integers(0, 9) + 1e-9 * rng.integers(0, 3)) - 4
            for k in rng.choice(200, rng.integers(1, 150), replace=False)
        }
        for query in [*range(7), 99]
    }
    lines = [f"{q} Q0\t{doc}  0 {x!r} tag\n" for q, own in run.items() for doc, x in own.items()]
    Path(name).write_text("".join(rng.permutation(lines)))
    return run


@pytest.fixture
def judgments(rng):
    levels = {
        str(query): {f"d{k}": int(rng.integers(-1, 4 if query else 1)) for k in range(0, 200, 7)}
        for query in range(8)
    }
    lines = [f"{q} 0 {doc} {x}\n" for q, own in levels.items() for doc, x in own.items()]
    Path("qrels").write_text("".join(lines))
    return levels


def trec_eval(judgments, run):
    """trec_eval 10 compares doubles and pytrec_eval singles, so this passes each score's rank."""
    ranks = {
        x: float(k) for k, x in enumerate(sorted({x for own in run.values() for x in own.values()}))
    }
    run = {query: {doc: ranks[x] for doc, x in own.items()} for query, own in run.items()}
    found = pytrec_eval.RelevanceEvaluator(judgments, set(THEIR_NAMES.values())).evaluate(run)
    return {x: sum(own[name] for own in found.values()) / 8 for x, name in THEIR_NAMES.items()}


def test_trec_files_give_trec_evals_figures(judgments, rng, command):
    expected = {name: trec_eval(judgments, written(rng, name)) for name in "abc"}
    found = command("score", "a", "--truth-file", "qrels", "--format", "json")
    assert_same(found.json["metrics"], expected["a"])
    for words in "which score 0 (1): '7'", "left out (1): '99'", "ties: by document id":
        assert words in found.err
    board = tm.evaluate(list("abc"), truth_file="qrels", leaderboard=True)
    for name, standings in board.metrics.items():
        assert {x.model: x.value for x in standings} == pytest.approx(
            {k: expected[k][name] for k in "abc"}
        )
    averaged = tm.evaluate("a", truth_file="qrels", metrics="map:ties=average")
    assert averaged["map:ties=average"] != expected["a"]["map"]


def test_trec_files_as_people_save_them(judgments, rng):
    expected = trec_eval(judgments, written(rng, "a"))
    text = "\ufeff# a comment\n\n" + Path("a").read_text() + "\n \n"
    Path("a.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    beir = Path("qrels").read_text().replace(" 0 ", " ").replace(" ", "\t")
    Path("beir.tsv").write_text("query-id\tcorpus-id\tscore\n" + beir.rstrip())
    assert_same(tm.evaluate("a.gz", truth_file="beir.tsv").metrics, expected)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("1 Q0 a 1 0.99999999 t / 1 Q0 b 2 0.99999998 t", 1),
        ("1 Q0 a 1 1e300 t / 1 Q0 b 2 1e299 t", 1),
        ("1 0 b 1 0.9 t / 1 0 a 2 0.5 t", 0.5),
        ("1 Q0 b 1.0 0.9 t / 1 Q0 a 2.0 0.5 t", 0.5),
        ("1 Q0 b 1 0.9 t more / 1 Q0 a 2 0.5 t 7", 0.5),
        ("1 Q0 a 2 -inf t / 1 Q0 b 1 inf t", 0.5),
    ],
)
def test_run_lines_that_trec_eval_accepts(run, expected):
    Path("run").write_text(run.replace(" / ", "\n"))
    Path("qrels").write_text("1 0 a 1\n1 0 b 0\n")
    assert tm.evaluate("run", truth_file="qrels", metrics="mrr")["mrr"] == expected


def test_a_fractional_grade_is_refused():
    Path("run").write_text("1 Q0 a 1 0.5 t\n")
    Path("qrels").write_text("1 0 b 1.0\n1 0 a 0.5\n")
    with pytest.raises(tm.InputError, match=r"line 2: .* an integer as the relevance"):
        tm.evaluate("run", truth_file="qrels")


def test_a_table_of_six_numbers_is_no_run():
    Path("table").write_text("1 0 3 1 0.5 7\n0 0 4 0 0.25 7\n")
    assert tm.evaluate("table", truth=1, pred=4, metrics="accuracy")["accuracy"] == 1


def test_runs_do_not_hold_the_documents_of_other_runs():
    Path("qrels").write_text("1 0 relevant 1\n2 0 relevant 1\n")
    for index in range(5):
        documents = [*(f"d{index}-{k}" for k in range(index)), "relevant", f"x{index}"]
        lines = [f"{q} Q0 {x} {k} {-k} t\n" for q in (1, 2) for k, x in enumerate(documents)]
        Path(f"run{index}").write_text("".join(lines))
    paths = [f"run{index}" for index in range(5)]
    board = tm.evaluate(paths, truth_file="qrels", metrics="mrr", leaderboard=True)
    assert [x.value for x in board.metrics["mrr"]] == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 1 / 5])
    assert board.rows == 2 * 6


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ("1 Q0 d0 2 0.5 t", {}, "line 2: document 'd0' comes twice"),
        ("1 Q0 d1 2 nan t", {}, "line 2: expected `query Q0"),
        ("1 Q0 doc 7 2 0.5 t", {}, "line 2: expected `query Q0 .* no space in an id"),
        ("1 Q0 my doc 2 0.5 t", {}, "line 2: expected `query Q0"),
        ("1 Q0 d1", {}, "line 2: expected `query Q0"),
        ("", {"truth_file": None}, "pass its file of judgments"),
        ("", {"truth_file": "run"}, "expected `query 0 document relevance`"),
        ("", {"metrics": "auc"}, "such as ndcg"),
        ("", {"pred": "4"}, "fixed roles"),
    ],
)
def test_trec_refusals(judgments, more, options, message):
    Path("run").write_text(f"1 Q0 d0 1 0.9 t\n{more}")
    with pytest.raises(tm.InputError, match=message):
        tm.evaluate("run", **{"truth_file": "qrels"} | options)
