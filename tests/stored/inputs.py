"""The rows and commands behind the stored samples. Changing them invalidates the samples."""

import numpy as np

_INDEX = np.arange(240)
Y_TRUE = _INDEX * 7 % 5 // 3
AGE = 20 + _INDEX * 11 % 60
Y_SCORE = (2 * (_INDEX * 13 % 29) + 1 + 42 * (Y_TRUE ^ (AGE >= 60))) / 100
PRED_A = (Y_SCORE > 0.5).astype(int)
PRED_B = Y_TRUE ^ (_INDEX % 11 == 0)
SITE = np.array(["east", "west"])[_INDEX // 7 % 2]
COLUMNS = {"label": Y_TRUE, "pred": PRED_A, "other": PRED_B, "score": Y_SCORE, "site": SITE}
COLUMNS |= {"age": AGE, "user": _INDEX // 12}

_COLUMN_OPTIONS = "--truth label --pred pred --scores score"
_COMMANDS_OF_FIRST_RELEASE = [
    f"score a.csv {_COLUMN_OPTIONS} --by site --metric accuracy --metric auc --intervals",
    f"score a.csv {_COLUMN_OPTIONS} --metric confusion_matrix --metric f1:average=none "
    "--metric best_threshold --metric roc_curve --metric precision_recall_curve "
    "--metric calibration_curve --metric precision_recall_fscore_support "
    "--metric binned_roc_auc:with_bounds=true",
    "score a.csv --truth site --pred site",
    "compare a.csv b.csv --truth label --pred pred --metric accuracy --by site",
]
COMMANDS = {
    "539128e": _COMMANDS_OF_FIRST_RELEASE,
    "653feac": [
        *_COMMANDS_OF_FIRST_RELEASE,
        f"score a.csv {_COLUMN_OPTIONS} --metric det_curve --metric confusion_matrix_at_thresholds "
        "--metric class_likelihood_ratios --metric lift_table --metric calibration_table",
        f"score a.csv {_COLUMN_OPTIONS} --metric accuracy --each site --gaps --slices age "
        "--worst 2 --require accuracy>=0.5",
        "score a.csv --truth label --pred pred --unit user --metric accuracy",
        "leaderboard a.csv --truth label --models pred,other --metric accuracy",
    ],
}


def write_tables(directory):
    """a.csv and b.csv, whose `pred` columns are `PRED_A` and `PRED_B`."""
    for name, columns in (("a", COLUMNS), ("b", COLUMNS | {"pred": PRED_B})):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (directory / f"{name}.csv").write_text("".join(",".join(map(str, r)) + "\n" for r in rows))
