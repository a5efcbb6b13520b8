"""What columns are usually called, and finding one by name or position."""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence

from tallymark.errors import InputError, suggest_spelling

_USUAL = {
    "truth": "ytrue truth groundtruth gt truelabel labeltrue trueclass truevalue true actual "
    "actuallabel actualclass actualvalue gold goldlabel observed expected reference answerkey "
    "label labels target targets ytest y class relevance",
    "pred": "ypred prediction predictions pred preds predicted predlabel labelpred predictedlabel "
    "predict predclass predictedclass predictedvalue predictionlabel yhat forecast estimate output",
    "scores": "yscore yprob yproba score scores prob probs proba probability probabilities "
    "predproba predprob predprobs predictedprobability predictionscore logit logits",
    "confidence": "confidence conf",
}
_USUAL_WORDS = {role: frozenset(words.split()) for role, words in _USUAL.items()}
# Too vague to compete with a plainer name in the same file.
_VAGUE = frozenset(
    ["y", "class", "output", "reference", "expected", "estimate", "score", "relevance"]
)
_LOSSES = (
    "loss losses logloss error errors err cost costs nll mse rmse mae mape smape wer cer crps "
    "brier perplexity ppl latency regret crossentropy entropy xent ce bce kl divergence deviance "
    "distance ape wape mase msle rmsle wis pinball hinge ece"
)
_LOSS_WORDS = frozenset(_LOSSES.split())
_TIME_NAMES = frozenset(["ds", "cutoff", "ts", "unixtime"])
_TIME_WORDS = frozenset(["date", "datetime", "timestamp"])
_OUTPUTS = "pred prediction predicted rank percentile quantile decile quartile fold"
_OUTPUT_WORDS = frozenset(_OUTPUTS.split())
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+")
_ID = re.compile(r"(?i:^(id|idx|index|key|uuid|guid|file ?_?name|path|row)$|[ _.-]id$)|[a-z]I[dD]$")
_SCORE_NAME = re.compile(
    r"(?i)(?:(?:y|pred|predicted|prediction)[ _.])?"
    r"(?P<kind>probabilities|probability|probs|proba|prob|scores?|logits?|p|\.pred)"
    r"(?:[ _.:(\[]+|-+|(?=\d))(?:(?:class|label)[ _.:=]*(?=.))?(?P<name>.+?)[)\]]?"
)


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def is_known(name: str, asked: Container[str]) -> bool:
    """Whether it is a usual name, or among `asked` once simplified."""
    word = normalize_name(name)
    is_usual = is_id(name) or any(word in words for words in _USUAL_WORDS.values())
    return bool(word) and (is_usual or word in asked)


def is_id(name: str) -> bool:
    return _ID.search(name) is not None


def split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_loss_like(name: str) -> bool:
    return not _LOSS_WORDS.isdisjoint(split_words(name))


def is_time_like(name: str) -> bool:
    """Whether numbers under this name are times. `time`, `day` and `year` often measure others."""
    return normalize_name(name) in _TIME_NAMES or not _TIME_WORDS.isdisjoint(split_words(name))


def is_output_like(name: str) -> bool:
    """Whether each model may have its own values in the column."""
    has_output_word = not _OUTPUT_WORDS.isdisjoint(split_words(name))
    return has_output_word or is_score_like(name) or bool(select_standard_names("pred", [name]))


def is_prediction_like(name: str) -> bool:
    """Some tools call their prediction `label`."""
    return bool(
        re.match("pred|labels?$", normalize_name(name)) or select_standard_names("pred", [name])
    )


def is_saved_index(name: str) -> bool:
    """The row labels that pandas or R wrote without a name."""
    return name in ("column 1", "Unnamed: 0", "__index_level_0__")


def select_standard_names(role: str, columns: Sequence[str]) -> list[str]:
    """The columns that are named as `role` usually is."""
    found = [name for name in columns if normalize_name(name) in _USUAL_WORDS[role]]
    return [name for name in found if not is_vague(name)] or found


def is_vague(name: str) -> bool:
    return normalize_name(name) in _VAGUE


def score_families(columns: Sequence[str]) -> list[list[str]]:
    """Each set of columns such as prob_cat and prob_dog."""
    families: dict[str, list[str]] = {}
    for name in columns:
        if match := _SCORE_NAME.fullmatch(name):
            families.setdefault(match["kind"].casefold(), []).append(name)
    return list(families.values())


def is_score_like(name: str) -> bool:
    return bool(select_standard_names("scores", [name]) or _SCORE_NAME.fullmatch(name))


def strip_score_prefix(name: str) -> str:
    match = _SCORE_NAME.fullmatch(name) or re.fullmatch(r"(?i)class[ _]?(?P<name>.+)", name)
    return match["name"] if match else name


class ColumnFinder:
    """Finds a column by its exact name, then in any letter case and spacing, then by position."""

    def __init__(self, columns: Sequence[str]) -> None:
        words = list(map(normalize_name, columns))
        counts, pairs = Counter(words), zip(words, columns, strict=True)
        self._columns, self._exact = columns, set(columns)
        self._alike = {word: name for word, name in pairs if word and counts[word] == 1}

    def __call__(self, wanted: str | int) -> str | None:
        text = str(wanted) if str(wanted) in self._exact else str(wanted).strip()
        if text in self._exact:
            return text
        if text.isdecimal():
            return self._columns[int(text) - 1] if 1 <= int(text) <= len(self._columns) else None
        return self._alike.get(normalize_name(text))


def create_missing_column_error(
    wanted: str | int, columns: Sequence[str], where: str
) -> InputError:
    is_position = str(wanted).isdecimal()
    hint = " Positions count from 1." if is_position else suggest_spelling(str(wanted), columns)
    return InputError(f"{where} has no column {str(wanted)!r}.{hint} {describe_columns(columns)}")


def describe_columns(columns: Sequence[str]) -> str:
    return f"The columns are {format_names(columns, 30)}."


def format_names(names: Sequence[object], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def split[Item](
    wanted: Sequence[Item], finders: Sequence[Callable[[str], str | None]]
) -> list[Item | str]:
    """With names that have commas between them apart, unless the whole is one column's name."""
    found: list[Item | str] = []
    for name in wanted:
        is_list = isinstance(name, str) and not any("," in (find(name) or "") for find in finders)
        found += str(name).split(",") if is_list else [name]
    return found
