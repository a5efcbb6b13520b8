"""`--intervals`, `compare`, `--report` and the plots."""

import html.parser
import re

import matplotlib.figure
import numpy as np
import polars as pl
import pytest

import tallymark as tm
from benchmarks import coverage
from tests.cases import binary_scores, labels, values
from tests.uncertainty.test_compare import with_changes

HOSTILE = ["<script>alert(1)</script>", r"$\frac{$", "a&b\x07", "猫"]


def write(name, **columns):
    pl.DataFrame(columns).write_csv(name)


def test_intervals_from_a_file_are_those_from_arrays(command, rng):
    (truth, pred), site = labels(rng, 800), rng.integers(0, 2, 800)
    write("p.csv", label=truth, pred=pred, site=site, patient=np.arange(800) // 4)
    arguments = "score", "p.csv", "--by", "site", "--format", "json"
    result = command(*arguments, "--intervals").json
    for name, metric in (("accuracy", tm.Accuracy()), ("mcc", tm.MatthewsCorrcoef())):
        assert result["intervals"][name] == pytest.approx(tm.interval(metric, truth, pred)[1:3])
        expected = tm.interval(metric, truth, pred, groups=site)[1]
        assert result["groups"][1]["intervals"][name] == pytest.approx(expected[1:3])
    assert result["methods"]["accuracy"] == "Wilson"
    assert "effective" in command(*arguments, "--cluster", "patient").json["methods"]["accuracy"]
    assert "low,high,method" in command("score", "p.csv", "--intervals", "--format", "csv").out


def test_compare_and_its_gate(command):
    truth, first, second = with_changes(900, 40, 10, 50)
    write("a.csv", id=np.arange(1000), label=truth, pred=first)
    write("b.csv", id=np.arange(1000), label=truth, pred=second)
    write("noise.csv", id=np.arange(1000), label=truth, pred=np.append(0, first[1:]))
    pl.read_csv("b.csv").reverse().write_csv("reversed.csv")
    accuracy = "--metric", "accuracy", "--fail-if-worse"
    for other, more in (("b.csv", []), ("reversed.csv", ["--id", "id"])):
        run = command("compare", "a.csv", other, *accuracy, "--format", "json", *more)
        found = run.json["metrics"]["accuracy"]
        assert found.items() >= tm.compare(tm.Accuracy(), truth, first, second).figures().items()
    assert command("compare", "a.csv", "noise.csv", *accuracy).status == 0
    worse = command("compare", "b.csv", "a.csv", *accuracy)
    assert (worse.status, "B is worse than A on accuracy" in worse.out) == (1, True)
    assert (
        command(
            "compare", "a.csv", "b.csv", "--metric", "accuracy", "--require", "accuracy>0.99"
        ).status
        == 1
    )
    assert "--id" in command("compare", "a.csv", "reversed.csv").error
    write("other.csv", label=np.append(truth[:-1], 0), pred=second)
    assert "truths differ: a.csv, row 1000" in command("compare", "a.csv", "other.csv").error
    write("truth.csv", answer=truth)
    assert (
        command("compare", "a.csv", "other.csv", "--truth-file", "truth.csv", *accuracy).status == 0
    )


def test_compare_refuses_a_matrix_before_it_reads_the_rows(command):
    write("p.csv", label=[1] * 5000, pred=[1] * 4999 + [None])
    assert (
        "one number" in command("compare", "p.csv", "p.csv", "--metric", "confusion_matrix").error
    )


def test_compare_scores_by_group(command, rng):
    (truth, first, second), site = coverage.scores(rng, 900, 0.4), rng.choice(["x", "y"], 900)
    for name, scores in (("a.csv", first), ("b.csv", second)):
        write(name, label=truth, score=scores, site=site)
    result = command(
        "compare", "a.csv", "b.csv", "--by", "site", "--metric", "auc", "--format", "json"
    ).json
    expected = tm.compare(
        tm.RocAucScore(), truth[site == "y"], first[site == "y"], second[site == "y"]
    )
    assert result["groups"][1]["metrics"]["auc"]["p_value"] == pytest.approx(expected.p_value)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if re.search("href|src", name)]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize(
    ("kind", "plots"), [("classes", 3), ("scores", 5), ("values", 4), ("comparison", 4)]
)
def test_a_report_is_one_file_in_which_text_stays_text(kind, plots, command, tmp_path, rng):
    truth, pred = {"scores": binary_scores, "values": values}.get(kind, labels)(rng, 4000)
    if kind in ("classes", "comparison"):
        truth, pred = np.take(HOSTILE, truth), np.take(HOSTILE, pred)
    write("p.csv", label=truth, pred=pred, **{"<i>$g$": rng.choice(HOSTILE, 4000)})
    start = ["compare", "p.csv", "p.csv"] if kind == "comparison" else ["score", "p.csv"]
    assert command(*start, "--by", "<i>$g$", "--report", "r.html", "--n-resamples", 50).status == 0
    page = Page(tmp_path / "r.html")
    assert page.tags.count("svg") == plots
    assert not {"script", "i", "link"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {r"$\frac{$", r"a&b\x07", "猫", "By <i>$g$"} <= set(page.text)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.csv", "r.html"]


def test_a_report_never_replaces_data(command):
    write("p.csv", label=[1], pred=[1])
    assert "will not replace" in command("score", "p.csv", "--report", "p.csv").error
    assert "folder that exists" in command("score", "p.csv", "--report", "no/r.html").error


def test_results_show_in_a_notebook_and_convert():
    report = tm.evaluate(
        {"label": HOSTILE, "pred": HOSTILE}, metrics="accuracy", by="label", intervals=True
    )
    assert "&lt;script&gt;" in report._repr_html_()
    assert " ".join(report.to_frame().columns) == "label rows metric value low high method"


@pytest.fixture
def ax():
    return matplotlib.figure.Figure().add_subplot()


def test_plots_of_a_thousand_classes_show_the_worst(ax):
    truth = np.arange(1000).repeat(5)
    pred = np.where(truth == 777, 3, truth)
    assert tm.plots.confusion_matrix(truth, pred, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["777", "3"]
    assert len(ax.get_xticks()) == 20
    ax.clear()
    assert tm.plots.class_scores(truth, pred, ax=ax).get_yticklabels()[0].get_text() == "777"


def test_plots_of_many_rows_draw_few_points(ax, rng):
    truth, scores, _ = coverage.scores(rng, 200_000, 0.3)
    across, down = tm.plots.roc(truth, scores, label="_$a$", ax=ax).lines[0].get_data()
    assert len(across) <= 2000
    assert np.trapezoid(down, across) == pytest.approx(tm.roc_auc_score(truth, scores), abs=1e-4)
    assert ax.get_legend().get_texts()[0].get_text().strip() == "_$a$"
    for plot in (tm.plots.precision_recall, tm.plots.reliability):
        ax.clear()
        assert 1 < len(plot(truth, scores, ax=ax).lines[0].get_xdata()) <= 2000
    for plot in (tm.plots.predicted_against_true, tm.plots.residuals):
        ax.clear()
        assert plot(truth, scores, ax=ax).images[0].get_array().sum() == 200_000


def test_a_plot_of_groups(ax):
    found = tm.interval(tm.Accuracy(), [1, 1, 1, 1], [1, 1, 1, 0], groups=["x", "x", "y", "y"])
    tm.plots.groups(found, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["y", "x"]
    assert ax.collections[0].get_segments()[0][:, 0] == pytest.approx(found["y"][1:3])


@pytest.mark.parametrize("against", [False, True])
def test_a_group_column_named_like_a_field_keeps_its_values(against):
    def records(name):
        frame = {"label": [0, 1, 1, 0], "pred": [0, 1, 0, 0], name: ["x", "x", "y", "y"]}
        more = {"against": frame} if against else {"intervals": True}
        return tm.evaluate(frame, metrics="accuracy", by=name, **more).records()

    usual = records("site")
    for field in {key for record in usual for key in record} - {"site"}:
        renamed = [
            {f"by {field}" if key == "site" else key: value for key, value in record.items()}
            for record in usual
        ]
        assert records(field) == renamed, field


def test_a_report_keeps_other_files_and_the_mode_and_link_of_its_own(command, tmp_path):
    (tmp_path / "p.csv").write_text("label,pred\n1,1\n0,1\n")
    report = tm.evaluate("p.csv", metrics="accuracy")
    kept, page = tmp_path / "keep.csv", tmp_path / "page.html"
    kept.write_text("a\n")
    (tmp_path / "trap.html").symlink_to(kept)
    for name in "keep.csv", "trap.html":
        with pytest.raises(tm.InputError, match="not an HTML file"):
            report.write_html(name)
    assert kept.read_text() == "a\n"
    for _ in range(2):
        report.write_html("no suffix")
    page.touch(0o600)
    (tmp_path / "link.html").symlink_to(page)
    assert command("score", "p.csv", "--report", "link.html").status == 0
    assert (tmp_path / "link.html").is_symlink()
    assert (page.stat().st_mode & 0o777, "accuracy" in page.read_text()) == (0o600, True)
