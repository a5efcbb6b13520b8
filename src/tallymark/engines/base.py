"""The `Engine` protocol: the operations that every statistic is written over."""

from collections.abc import Callable, Sequence
from typing import Protocol

from numpy.typing import DTypeLike

from tallymark.array_utils import Array
from tallymark.engines.rank_gains import GainRule, QueryGains
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.block import Block
from tallymark.inputs.validation import Domain

type Parameters = Sequence[Array]
"""Numbers, or vectors with an item for each group and column."""

type TermFunction = Callable[[Array, Array, Parameters], Array]
"""Maps `(y_true, y_pred, parameters)` to values, with operators and `tallymark.ops`."""

type CellFunction = Callable[[Array, Array, Array, Array], Array]
"""Maps `(score, column, label_score, label)` to one summand of a row."""


class CentringRule(Protocol):
    """Sums of deviations from shifts, which an engine may move towards the means as it reads."""

    @property
    def shift_count(self) -> int: ...

    def compute_terms(self, y_true: Array, y_pred: Array, shifts: Parameters) -> Sequence[Array]:
        """The deviation from each shift, then the products of deviations."""

    def compute_gains(self, sums: list[Array], offsets: list[Array]) -> list[Array]:
        """The change in each sum, the weight last, when every deviation grows by its offset."""

    def merge_partials(self, sums: Array, shifts: Array) -> tuple[Array, Array]:
        """Merge along axis 1. Axis 0 holds the planes of `sums` and the `shifts`."""


class Engine(Protocol):
    """Implemented by the modules `compiled` and `array_api`, and by `triton.engine.TritonEngine`.

    Sums have a first axis of planes: the sums, then their rounding errors. Unweighted counts in
    float64 are exact and have one plane.
    """

    def split_batch(self, batch: Batch, is_lean: bool, reads_columns: bool) -> list[BlockSlice]:
        """The blocks to accumulate separately. The flags are those of `Batch.cuts`."""

    def accepts_unvalidated(self, block: Block) -> bool:
        """Whether sums may skip `validate_block`, and raise `ValidationRequired` instead."""

    def sum_terms(
        self, block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
        size: int, counts: bool,
    ) -> Array:  # fmt: skip
        """The weighted sum of each value of `term`, then of the weights: `size` sums in all."""

    def scatter_terms(
        self, block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
        cells: tuple[int, ...], counts: bool, by_column: bool = False, is_indexed: bool = True,
    ) -> Array:  # fmt: skip
        """Weighted sums in an array of shape `cells` for each group and, if `by_column`, column.

        If `is_indexed`, the term returns one or two cell indices and the value to add to each. On
        the host, an index out of range raises `ValidationRequired`. Other terms fill the cells as
        in `sum_terms`.
        """

    def map_term(
        self, block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
        dtype: DTypeLike, fill: int = 0,
    ) -> Array:  # fmt: skip
        """A new array with the value of `term` for each kept pair, and `fill` for the rest."""

    def sum_centred_terms(self, block: Block, rule: CentringRule) -> tuple[Array, Array] | None:
        """The sums and shifts of each group and column in one pass, or None to take several."""

    def sum_row_terms(
        self, truth: Array, pred: Array, term: TermFunction, by_column: Array, size: int
    ) -> list[Array]:
        """For each row of a matrix, the sum of each of the term's `size` values.

        `truth` has one value for each row or each prediction. The term's one parameter is its
        column's item of `by_column`.
        """

    def sort_rows(self, matrix: Array) -> Array:
        """Each row in ascending order. A row with a NaN may be in any order."""

    def row_argmax(self, scores: Array, labels: Array | None = None) -> Array:
        """The first column with each row's maximum, as a float, and NaN for a row with a NaN.

        In an unvalidated block, this and the other row operations also give NaN where a label
        names no column.
        """

    def row_sum(self, scores: Array, labels: Array, cell: CellFunction, dtype: DTypeLike) -> Array:
        """For each row, the sum of `cell` over its columns."""

    def row_pick(self, scores: Array, labels: Array, bases: Array | None = None) -> Array:
        """The score in each label's column, less that in the column `bases`.

        The difference of equal infinities is 0.
        """

    def sum_non_max_exp(self, logits: Array, argmax: Array) -> Array:
        """For each row, the sum of `exp(logit - maximum)` over all columns but its `argmax`."""

    def score_queries(self, rule: GainRule, relevance: Array, scores: Array) -> QueryGains:
        """The credit of each row of two matrices under `rule`."""

    def distinct_rows(self, words: Array) -> tuple[Array, Array]:
        """A code for each row of a host matrix, shared by equal rows, and each code's first row."""

    def factorize(self, columns: list[Array]) -> tuple[list[Array], Array]:
        """Integer host columns as codes into one array of distinct int64 keys, in any order."""
