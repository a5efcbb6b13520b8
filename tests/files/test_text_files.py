"""Files as people save them, and what their cells mean."""

import gzip

import pytest

CLEAN = "id,label,pred\n1,1.5,2.5\n2,3,3\n3,4.25,2.25\n4,0,1\n"
SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,label,pred\n1,"1,5","2,5"\n2,3,3\n3,"4,25","2,25"\n4,0,1\n',
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Results, May\n\n" + CLEAN,
    "padded title": "Model results,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n2", "\n\n,,\n , \n2") + "\n,,\n",
    "spaces around cells": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "quoted after a space": CLEAN.replace(",2.5", ', "2.5"').replace(",pred", ', "pred"'),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("pred,", "pred"),
    "letter case": CLEAN.replace("label,pred", "Y_True,Predicted Value"),
    "R's write.csv": CLEAN.replace("id,label,pred", '"","label","pred"'),
    "R's write.table": CLEAN.replace("id,", ""),
    "header repeated": CLEAN.replace("\n3,", "\nid,label,pred\n3,"),
    "exponents": CLEAN.replace("4.25", "4.25e+00"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_the_same_result_however_it_was_saved(score, text):
    result = score(text).json
    assert (result["rows"], result["metrics"]["mse"]) == (4, 1.5)


def test_odd_column_names(score):
    text = 'x [1],"the ""truth"", really",^p.*$\n0,1,1\n0,2,5\n'
    columns = "--truth", 'the "truth", really', "--pred", "^p.*$", "--by", "x [1]"
    assert score(text, *columns, "--metric", "mae").json["metrics"] == {"mae": 1.5}


@pytest.mark.parametrize(
    ("rows", "accuracy"),
    [
        ("1,1.0\n2,2.00\n0,-0", 1),
        ("007,7\n7,7\nF,f\nF,F", 0.5),
        ("TRUE,1\nfalse,0\nTrue,tRuE\nF,0", 0.75),
        ("None,None\nNA,NA\nNaN,NA\nnull,null", 0.75),
        ("9007199254740993,9007199254740992\n1,1", 0.5),
        ("123456789012345678901,123456789012345678902\n1,1", 0.5),
        ("caf\u00e9,cafe\u0301", 1),
        ("A,A\n1,A\n2,2.0\n3,A", 0.5),
    ],
)
def test_labels_are_read_cell_by_cell(score, rows, accuracy):
    assert score(f"label,pred\n{rows}\n", "--metric", "accuracy").json["metrics"] == {
        "accuracy": accuracy
    }


def test_labels_that_differ_only_in_case_are_pointed_out(score):
    assert "'Cat' and 'cat' count as different" in score("label,pred\nCat,cat\ncat,cat\n").err


def test_na_is_missing_among_numbers(score):
    text = "label,pred\n1,1\n0,NA\n1,0\n"
    assert "row 2 (line 3), column 'pred'" in score(text).error
    run = score(text, "--nan-policy", "omit", "--metric", "accuracy")
    assert (run.json["rows"], run.json["omitted"], run.json["metrics"]) == (2, 1, {"accuracy": 0.5})
    assert "1 of 3 rows" in run.err


@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_a_column_that_turns_to_text_on_its_millionth_row(score, policy):
    text = "label,pred\nNA,NA\n" + "1,1.0\n0,1\n" * 499_999 + "other,other\n"
    result = score(text, "--nan-policy", policy).json
    assert (result["rows"], result["metrics"]["accuracy"]) == (1_000_000, 0.500001)
    assert {each["label"] for each in result["classes"]} == {"0", "1", "NA", "other"}


def test_a_column_that_turns_to_fractions_late(score):
    text = "label,pred\n" + "2,2\n3,3\n" * 5000 + "2.5,3.5\n"
    assert score(text).json["metrics"]["mse"] == 1 / 10_001


def test_a_third_class_that_comes_late(score):
    metrics = score("label,pred\n" + "0,0\n1,1\n" * 5000 + "2,2\n").json["metrics"]
    assert metrics["f1:average=macro"] == 1


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", [], "p.csv is empty"),
        ("\n,,\n", [], "p.csv is empty"),
        ("label,pred\n", [], "has no rows"),
        ("label,pred,x\n1,1,a\n,,b\n", [], "p.csv, row 2 (line 3), column 'label'"),
        ("title\nlabel,pred\n1,1\n\n1,\n", [], "row 3 (line 5), column 'pred'"),
        ("label,pred,x\n1,1,a\n1,1", [], "cut short"),
        ('label,pred\n1,1\n1,"1', [], "quotation mark"),
        ("label,pred\n1,1\n1,1\n1,1,0\n", [], "row 3 (line 4) has more than 2 cells"),
        (gzip.compress(CLEAN.encode() * 99, mtime=0)[:-20], [], "cut short"),
        (b"PAR1\0\0\0\0", [], "cut short"),
        (b"\x80\x04K\x01.", [], "never loaded"),
        ("label,pred\né,é\n".encode("cp1252"), [], "--encoding"),
        (
            "label,pred\n1.5,1\n2,n/a\n",
            ["--metric", "mse"],
            "row 2 (line 3), column 'pred': 'n/a' is not a number",
        ),
        ('label,pred\n"1,234",1\n', ["--metric", "mse"], "--decimal"),
        ("label;pred\n1,5;1.234\n", ["--metric", "mse"], "--decimal"),
        ("label,pred\n1.5,1\n#N/A,2\n", [], "'#N/A' is not a number"),
        (CLEAN + "Total,8.75,8.75\n", [], "row 5 (line 6) looks like a total"),
        ('{"label": NaN, "pred": 1}\n', [], "column 'label': there is a missing value"),
        ('{"label": 1, "pred": 1}\n{"label": 1,}\n', [], "line 2, is not valid JSON"),
        ("label,pred\ncat,0\ndog,1\n", [], "holds text and column 'pred' numbers"),
        ("label,pred\n1,0.9\n0,oops\n", ["--metric", "accuracy"], "threshold"),
        ("label,pred\n1,0.9\n0,0.2\n", ["--metric", "accuracy"], "threshold"),
        (
            "label,pred\n1,0.9\n0,1.5\n",
            ["--metric", "log_loss"],
            "row 2 (line 3): the truth is 0 and the prediction is 1.5",
        ),
        ("label,pred,w\n1,1,-1\n", ["--weight", "w"], "row 1 (line 2): the weight is -1"),
        ("label,pred\n1,\n", ["--nan-policy", "omit"], "none is left"),
        ("a,b\n1,2\n", [], "pass --truth or --truth-file."),
        ("label,target,pred\n1,2,3\n", [], "could each be the truth"),
        ("label,pred\n1,2\n", ["--truth", "lable"], "Did you mean 'label'"),
        ("label,pred\n1,2\n", ["--metric", "acuracy"], "Did you mean 'accuracy'"),
        ("label,pred\n1,2\n", ["--metric", "f1:avrage=macro"], "Did you mean 'average'"),
        ("label,pred\n1,2\n", ["--metric", "fbeta_score"], "beta"),
        ("label,pred\na,b\n", ["--metric", "f1"], "--pos-label"),
        ("label,pred\n1,2\n0,0\n", ["--metric", "f1"], "f1:average=macro"),
        ("label,pred\n" + "".join(f"{k},{k + 7}\n" for k in range(99)), [], "--task"),
    ],
)
def test_bad_files_get_one_clear_line(score, text, arguments, message):
    assert message in score(text, *arguments).error


def test_stating_what_a_file_cannot_tell(score):
    for mark, error in ((".", 1233), (",", 0.234)):
        result = score('label,pred\n"1,234",1\n', "--metric", "mae", "--decimal", mark).json
        assert result["metrics"]["mae"] == pytest.approx(error)
    assert score('label,pred\n"1,234.5",1 234\n', "--metric", "mae").json["metrics"]["mae"] == 0.5
    for encoding in ("cp1252", "utf-16"):
        assert (
            score(
                "label,pred\né,é\n".encode(encoding), "--encoding", encoding, "--metric", "accuracy"
            ).json["rows"]
            == 1
        )


@pytest.mark.parametrize(
    "rows", ["1,2\n2,2\n1,1\n", "cat,dog\ndog,dog\ncat,cat\n", "0.5,7\n1,1\n2,2\n"]
)
@pytest.mark.parametrize("flag", [[], ["--no-header"]])
def test_a_file_with_no_header_is_never_one_row_short(score, rows, flag):
    result = score(rows, "--truth", 1, "--pred", 2, "--metric", "accuracy", *flag).json
    assert (result["rows"], result["metrics"]["accuracy"]) == (3, 2 / 3)


@pytest.mark.parametrize("rows", ["0,1\n1,1\n", "ant,bee\ncat,cat\n"])
def test_a_first_row_that_could_be_either(score, rows):
    arguments = "--truth", 1, "--pred", 2, "--metric", "accuracy"
    assert "--header or --no-header" in score(rows, *arguments).error
    assert score(rows, *arguments, "--no-header").json["rows"] == 2


def test_a_row_that_looks_like_a_header_does_not_hide_those_above_it(score):
    rows = "cat,dog\ndog,dog\nlabel,output\ncat,cat\n"
    assert score(rows, "--truth", 1, "--pred", 2, "--metric", "accuracy").json["rows"] == 4
