"""The command's options."""

import argparse
from collections.abc import Sequence
from typing import Any

from tallymark.errors import InputError

_EXAMPLES = """examples:
  tallymark score predictions.csv
  tallymark score predictions.csv --slices --worst 10 --each age:bins=4 --gaps --report r.html
  tallymark score out.parquet --truth y --pred y_hat --metric f1:average=macro --by region
  tallymark score submission.csv --truth-file key.jsonl --id id --require 'accuracy>=0.9'
  tallymark score samples.jsonl --truth doc.answer --pred resps --nan-policy miss
  tallymark score run.trec --truth-file qrels.txt --metric ndcg:k=10
  tallymark compare old.csv new.csv --fail-if-worse --report comparison.html
  tallymark compare predictions.csv --models xgb,rf
  tallymark leaderboard xgb.csv rf.csv net.csv --id id --metric auc
  tallymark leaderboard answers.jsonl --model-column model --id question --value correct

exit status: 0 done, 1 a requirement failed, 2 bad input or usage"""


class _StoreOnceAction(argparse.Action):
    """An option that takes one value, so that a second must not replace the first."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any,
        option_string: str | None = None,
    ) -> None:  # fmt: skip
        given = vars(namespace).setdefault("given", set())
        if self.dest in given:
            raise InputError(
                f"{' or '.join(self.option_strings)} is given twice, and takes one value."
            )
        given.add(self.dest)
        is_switch = self.nargs == 0
        setattr(
            namespace, self.dest, option_string == self.option_strings[0] if is_switch else values
        )


def parse(argv: Sequence[str]) -> argparse.Namespace:
    top = build_parser()
    arguments, rest = top.parse_known_args(argv)
    if rest and (arguments.command == "metrics" or any(word[:1] == "-" != word for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # Files that came after an option.
        arguments.files += rest
    return arguments


def build_parser() -> argparse.ArgumentParser:
    from tallymark import __version__

    style: dict[str, Any] = {
        "epilog": _EXAMPLES,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }
    top = argparse.ArgumentParser(prog="tallymark", description="Score model predictions.", **style)
    top.add_argument("--version", action="version", version=f"tallymark {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    score = commands.add_parser("score", help="score predictions in files", **style)
    score.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="files, folders or globs of parts; - for standard input",
    )
    _add_shared(score)
    score.add_argument("--intervals", action="store_true", help="add confidence intervals")
    group = _add_diagnosis(score)
    group.add_argument("--gaps", action="store_true", help="test each group against a reference")
    group.add_argument("--reference", metavar="VALUE", help="that group (default: the largest)")

    compare = commands.add_parser(
        "compare", help="test whether model B differs from model A", **style
    )
    compare.add_argument("files", nargs="+", metavar="FILE", help="A's and B's, or one of both")
    _add_shared(compare)
    _add_diagnosis(compare)
    compare.add_argument(
        "--models", metavar="A,B", help="two columns of one file, read as --pred is"
    )
    compare.add_argument("--intervals", action="store_true", help=argparse.SUPPRESS)  # Always on.
    compare.add_argument(
        "--fail-if-worse", action="store_true", help="exit with 1 if B is worse beyond noise"
    )

    board = commands.add_parser("leaderboard", help="rank any number of models", **style)
    board.add_argument("files", nargs="+", metavar="FILE", help="one for each model, or one of all")
    _add_shared(board)
    board.add_argument("--intervals", action="store_true", help=argparse.SUPPRESS)  # Always on.
    group = board.add_argument_group("models")
    for option, metavar, text in (
        ("--models", "A,B,C", "a column for each, read as --pred is"),
        ("--model-column", "COL", "in a long table, the model that each row is of"),
        ("--run", "COL", "in a long table, the seed or run of that model"),
        ("--fold", "COL", "the fold of a cross-validation in which each row was predicted"),
    ):
        group.add_argument(option, metavar=metavar, help=text)

    metrics = commands.add_parser("metrics", help="list the metrics and their options")
    metrics.add_argument("name", nargs="?", help="describe this metric in full")
    return top


def _add_diagnosis(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("where it fails")
    group.add_argument(
        "--slices",
        nargs="?",
        const=True,
        metavar="COL,...",
        help="search these columns, or all the others, for where the first metric is worst",
    )
    group.add_argument(
        "--depth", type=int, metavar="N", help="a slice's most conditions (default: 3)"
    )
    group.add_argument("--min-rows", type=int, metavar="N", help="its fewest rows (default: 30)")
    group.add_argument("--worst", type=int, metavar="N", help="list so many of the worst rows")
    return group


def _add_shared(command: argparse.ArgumentParser) -> None:
    command.register("action", None, _StoreOnceAction)
    group = command.add_argument_group("columns, by name (doc.answer if nested) or position from 1")
    for option, text in (
        ("--truth", "the true labels or values"),
        ("--pred", "the predicted labels or values"),
        ("--confidence", "the probability of the predicted label"),
        ("--value", "a score that each row has already, such as 1 if correct; gives their mean"),
        ("--unit", "the query, user, image or question: score each, then take the mean"),
        ("--weight", "each row's weight"),
        ("--id", "pair the rows of two files by this column, or by several: a,b"),
    ):
        group.add_argument(option, metavar="COL", help=text)
    group.add_argument(
        "--scores",
        metavar="COL,...",
        help="a column for each class, or one of lists or of binary scores",
    )
    group.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COL",
        help="also score each group; repeated, it crosses them. For bands and periods: "
        "age:edges=25,45, age:bins=4, time:every=1w",
    )
    group.add_argument(
        "--each", action="append", default=[], metavar="COL", help="as --by, but never crossed"
    )

    group = command.add_argument_group("what to measure")
    group.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="SPEC",
        help="such as mse or f1:average=macro; may be repeated",
    )
    group.add_argument(
        "--task", choices=["classification", "regression"], help="which usual metrics to take"
    )
    group.add_argument("--lower-is-better", action="store_true", help="for --value, as of a loss")
    group.add_argument(
        "--higher-is-better", action="store_true", help="for --value, whatever its name suggests"
    )
    group.add_argument("--pos-label", metavar="LABEL", help="the positive class of binary metrics")
    group.add_argument(
        "--nan-policy",
        choices=["raise", "omit", "miss", "propagate"],
        default="raise",
        help="what a missing value does; miss counts a missing label as wrong (default: raise)",
    )
    group.add_argument(
        "--require",
        action="append",
        default=[],
        metavar="TEST",
        help="exit with 1 unless, say, 'accuracy>=0.9', 'accuracy.low>=0.9', 'every:recall>=0.8', "
        "'fpr.gap<=0.05' or 'rows>=1000'",
    )

    group = command.add_argument_group("uncertainty")
    group.add_argument(
        "--cluster",
        metavar="COL",
        help="rows with one value here are resampled together; it takes periods as --by does",
    )
    group.add_argument(
        "--time",
        metavar="COL",
        help="rows that are close in this column are dependent; none for independent rows "
        "(default: check each column of dates)",
    )
    group.add_argument("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    group.add_argument("--n-resamples", type=int, default=1000, metavar="N", help="(default: 1000)")
    group.add_argument("--seed", type=int, default=0, help="(default: 0)")

    group = command.add_argument_group("files")
    group.add_argument(
        "--report", metavar="FILE", help="also write an HTML report, with intervals and plots"
    )
    group.add_argument("--title", help="of the report")
    group.add_argument("--truth-file", metavar="FILE", help="take the truth from here")
    group.add_argument(
        "--by-position", action="store_true", help="pair rows in order even if their ids differ"
    )
    group.add_argument(
        "--header", "--no-header", nargs=0, help="whether the first row names the columns"
    )
    group.add_argument("--separator", metavar="CHAR", help="between cells; tab and space by name")
    group.add_argument("--quoting", "--no-quoting", nargs=0, help='whether " can enclose a cell')
    group.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,"
    )
    group.add_argument("--encoding", help="of text files (default: UTF-8)")
    group.add_argument("--sheet", help="of a workbook")
    group.add_argument("--scheduler", metavar="ADDRESS", help="read the parts on this Dask cluster")
    group.add_argument("--format", choices=["table", "json", "csv", "markdown"], default="table")
