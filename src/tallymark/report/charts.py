"""Drawing small, finished data on matplotlib axes. Users' text is never read as mathematics."""

import datetime
import io
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import needs_extra
from tallymark.report.formatting import escape_control_characters
from tallymark.threads import register_fork_lock
from tallymark.uncertainty.results import Standing

with needs_extra("plot"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes as Axes
    from matplotlib.axis import Axis
    from matplotlib.colors import LinearSegmentedColormap, LogNorm, PowerNorm
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, GREY = "#2563a8", "#c8551b", "#8a919c"
_BLUES = LinearSegmentedColormap.from_list("tallymark", ["#ffffff", "#9cc0e6", BLUE, "#12335a"])
_DENSITY = LinearSegmentedColormap.from_list("tallymark density", ["#9cc0e6", BLUE, "#12335a"])
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_SUFFIXES = ("G", 1e9), ("M", 1e6), ("k", 1e3)
MOST_NAMES = 20
_MOST_POINTS = 2000
_MOST_DOTS = 3000
_MAX_CHARTED_VALUE, _CHARTED_YEARS = 1e300, range(500, 9500)
# rcParams and the warning filters are process-wide, so two threads would restore each other's.
_style_lock = register_fork_lock(threading.Lock())


def render_svg(
    draw: Callable[..., Axes], *data: object, height: float = 4.0, width: float = 5.2
) -> str:
    """One of these drawings, to stand in a page."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "tallymark", "font.size": 10}
    with _style_lock, rc_context(style | {"axes.edgecolor": "#aab1bc"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure, output = Figure((width, height), layout="constrained"), io.StringIO()
        if _has_extreme_values(data):
            figure.text(0.5, 0.5, "These values are too extreme to chart.", ha="center", color=GREY)
        else:
            draw(figure.add_subplot(), *data)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(output, format="svg", metadata=metadata)
    return "".join(output.getvalue().partition("<svg")[1:])


def _has_extreme_values(data: object) -> bool:
    """Whether an axis with its margins could overflow a float, or leave the years 1 to 9999."""
    if isinstance(data, Mapping):
        return _has_extreme_values(list(data.items()))
    if isinstance(data, list | tuple):
        return any(map(_has_extreme_values, data))
    if isinstance(data, datetime.date):
        return data.year not in _CHARTED_YEARS
    if isinstance(data, float | np.ndarray) and np.asarray(data).dtype == float:
        return bool(np.any(np.isfinite(data) & (np.abs(data) > _MAX_CHARTED_VALUE)))
    return False


def _shorten_label(label: Any) -> str:
    text = escape_control_characters(
        ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    )
    return text if len(text) <= 20 else f"{text[:12]}…{text[-7:]}"


def _label_axes(ax: Axes, title: str, across: str, down: str) -> Axes:
    ax.set_title(
        escape_control_characters(title), loc="left", fontweight="bold", fontsize=11, **_LITERAL
    )
    ax.set_xlabel(escape_control_characters(across), **_LITERAL)
    ax.set_ylabel(escape_control_characters(down), **_LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_confusion_matrix(
    ax: Axes, labels: Sequence[Any], truth: Array, pred: Array, rows: Array
) -> Axes:
    """From the cells in use, as positions in `labels`. Of many classes, the most confused."""
    title, shown = "Confusion matrix", np.arange(len(labels))
    if len(labels) > MOST_NAMES:
        wrong = np.flatnonzero(truth != pred)
        worst = wrong[np.argsort(-rows[wrong], kind="stable")][: 10 * MOST_NAMES]
        ranked = [
            *np.column_stack([truth[worst], pred[worst]]).ravel().tolist(),
            *range(MOST_NAMES),
        ]
        shown = np.array(list(dict.fromkeys(ranked))[:MOST_NAMES])
        title = f"The {MOST_NAMES} most confused of {len(labels):,} classes"
    places = np.full(len(labels), -1)
    places[shown] = np.arange(len(shown))
    is_shown, cells = (places[truth] >= 0) & (places[pred] >= 0), np.zeros((len(shown),) * 2)
    np.add.at(cells, (places[truth[is_shown]], places[pred[is_shown]]), rows[is_shown])
    shares = cells / np.maximum(np.bincount(truth, rows, len(labels))[shown, None], 1e-300)
    ax.pcolormesh(
        *[np.arange(len(shown))] * 2,
        shares,
        cmap=_BLUES,
        norm=PowerNorm(0.5, 0, 1),
        shading="nearest",
    )
    ax.set_ylim(len(shown) - 0.5, -0.5)
    size = 13 if len(shown) <= 3 else 9 if len(shown) <= 6 else 7 if len(shown) <= 12 else 5.5
    for down, across in np.argwhere(cells).tolist():
        color = "white" if shares[down, across] > 0.3 else "#1c2430"
        ax.text(
            across,
            down,
            _format_count(cells[down, across], 40 // len(shown)),
            ha="center",
            va="center",
            fontsize=size,
            color=color,
        )
    names = [_shorten_label(labels[position]) for position in shown.tolist()]
    turned: dict[str, Any] = (
        {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        if sum(map(len, names)) > 36
        else {}
    )
    ax.set_xticks(range(len(shown)), names, fontsize=min(size + 1.5, 11), **turned, **_LITERAL)
    ax.set_yticks(range(len(shown)), names, fontsize=min(size + 1.5, 11), **_LITERAL)
    ax.tick_params(length=0)
    return _label_axes(ax, title, "predicted", "true")


def _format_count(count: float, room: int) -> str:
    if count >= 100 and len(whole := f"{count:,.0f}") <= max(room, 3):
        return whole
    for suffix, scale in _SUFFIXES:
        if count >= scale:
            return f"{count / scale:.{0 if count >= 10 * scale else 1}f}{suffix}"
    return f"{count:.3g}"


def _label_rows(ax: Axes, names: Sequence[Any]) -> None:
    ax.set_yticks(range(len(names)), list(map(_shorten_label, names)), fontsize=9, **_LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="x", color="#e6e9ee")
    ax.set_axisbelow(True)


def draw_class_scores(
    ax: Axes, labels: Sequence[Any], precision: Array, recall: Array, f1: Array
) -> Axes:
    worst = np.argsort(f1, kind="stable")[:MOST_NAMES]
    rows = np.arange(len(worst))
    ax.barh(rows, f1[worst], 0.6, color="#c9dcf1", label="F1")
    ax.plot(precision[worst], rows, "o", color=BLUE, markersize=5, label="precision", clip_on=False)
    ax.plot(recall[worst], rows, "D", color=ORANGE, markersize=4, label="recall", clip_on=False)
    _label_rows(ax, [labels[position] for position in worst])
    ax.set_xlim(0, 1)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=3, frameon=False)
    is_all = len(worst) == len(labels)
    return _label_axes(
        ax,
        "Classes, from the worst"
        if is_all
        else f"The worst {len(worst)} of {len(labels):,} classes",
        "",
        "",
    )


def _downsample_curve(across: Array, down: Array) -> tuple[Array, Array]:
    """Points evenly spaced along the curve, which keeps its corners."""
    if len(across) <= _MOST_POINTS:
        return across, down
    length = np.nancumsum(
        np.abs(np.diff(across, prepend=across[0])) + np.abs(np.diff(down, prepend=down[0]))
    )
    kept = np.unique(
        np.append(
            length.searchsorted(np.linspace(0, length[-1], _MOST_POINTS)[:-1]), len(across) - 1
        )
    )
    return across[kept], down[kept]


def draw_unit_curve(ax: Axes, across: Array, down: Array, label: str | None, **style: Any) -> None:
    if not ax.lines:
        ax.set_prop_cycle(color=[BLUE, ORANGE, "#2e8b57", "#7b4fa3", "#a38a00"])
    ax.plot(*_downsample_curve(across, down), label=label, clip_on=False, **style)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    if label is not None:
        lines = [line for line in ax.lines if line.get_color() != GREY]
        legend = ax.legend(
            lines, [" " + _shorten_label(line.get_label()) for line in lines], frameon=False
        )
        for text in legend.get_texts():
            text.set(**_LITERAL)


def _draw_reference_line(ax: Axes, down: Sequence[float]) -> None:
    ax.plot([0, 1], down, color=GREY, linestyle="--", linewidth=1, zorder=0)


def draw_roc(ax: Axes, fpr: Array, tpr: Array, label: str | None = None) -> Axes:
    draw_unit_curve(ax, fpr, tpr, label)
    _draw_reference_line(ax, [0, 1])
    return _label_axes(ax, "ROC curve", "false positive rate", "true positive rate")


def draw_precision_recall(
    ax: Axes, precision: Array, recall: Array, label: str | None = None
) -> Axes:
    draw_unit_curve(ax, recall, precision, label, drawstyle="steps-post")
    _draw_reference_line(ax, [precision[0]] * 2)
    return _label_axes(ax, "Precision and recall", "recall", "precision")


def draw_reliability(
    ax: Axes, frequency: Array, probability: Array, rows: Array, label: str | None = None
) -> Axes:
    """A dot's area follows its bin's rows."""
    draw_unit_curve(ax, probability, frequency, label)
    areas = 8 + 140 * rows / np.max(rows)
    ax.scatter(probability, frequency, areas, ax.lines[-1].get_color(), clip_on=False, linewidths=0)
    _draw_reference_line(ax, [0, 1])
    return _label_axes(ax, "Reliability", "predicted probability", "observed frequency")


def _use_si_prefixes(*axes: Axis) -> None:
    """Such as 250k, which leaves room between the ticks."""

    def written(value: float, _: object) -> str:
        scale, suffix = next(((x, s) for s, x in _SUFFIXES if abs(value) >= max(x, 1e4)), (1, ""))
        return f"{value / scale:.10g}{suffix}".replace("-", "\N{MINUS SIGN}")

    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, place: written(round(value, 12) + 0.0, place))


def _draw_point_density(ax: Axes, across: Array, down: Array) -> None:
    _use_si_prefixes(ax.xaxis, ax.yaxis)
    is_finite = np.isfinite(across) & np.isfinite(down)
    across, down = (across, down) if is_finite.all() else (across[is_finite], down[is_finite])
    if len(across) <= _MOST_DOTS:
        ax.scatter(across, down, 12, BLUE, alpha=0.9 if len(across) < 200 else 0.4, linewidths=0)
        return
    bins, cells = 120, 0
    extent: Any = ()
    for values in (down, across):
        low, high = float(values.min()), float(values.max())
        low, high = (low, high) if high > low else (low - 0.5, high + 0.5)
        cells = cells * bins + np.minimum(
            ((values - low) * (bins / (high - low))).astype(np.int32), bins - 1
        )
        extent = (low, high, *extent)
    counts = np.ma.masked_equal(np.bincount(cells, minlength=bins * bins).reshape(bins, bins), 0)
    ax.imshow(
        counts,
        _DENSITY,
        LogNorm(),
        aspect="auto",
        origin="lower",
        extent=extent,
        interpolation="nearest",
    )


def draw_predicted_against_true(ax: Axes, truth: Array, pred: Array) -> Axes:
    _draw_point_density(ax, truth, pred)
    middle = float(np.mean(ax.get_xlim()))
    ax.axline((middle, middle), slope=1, color=GREY, linestyle="--", linewidth=1)
    return _label_axes(ax, "Predicted against true", "true", "predicted")


def draw_residuals(ax: Axes, truth: Array, pred: Array) -> Axes:
    _draw_point_density(ax, pred, truth - pred)
    ax.axhline(0, color=GREY, linestyle="--", linewidth=1)
    return _label_axes(ax, "Residuals", "predicted", "true - predicted")


def draw_standings(ax: Axes, found: Sequence[Standing], name: str) -> Axes:
    """From the best. Those that could be the best stand out."""
    shown = {each.model: each[1:4] for each in found[:MOST_NAMES]}
    title = (
        "Models" if len(shown) == len(found) else f"The best {len(shown)} of {len(found)} models"
    )
    marked = [each.model for each in found if each.could_be_best]
    return draw_intervals(ax, shown, title, name, marked=marked)


def draw_intervals(
    ax: Axes, found: Mapping[Any, Sequence[float]], title: str, across: str,
    reference: float | None = None, marked: Sequence[Any] = (),
) -> Axes:  # fmt: skip
    """A value, low and high for each of the first names. `marked` names stand out."""
    defined = [name for name, (value, *_) in found.items() if np.isfinite(value)]
    names = defined[:MOST_NAMES]
    ends = np.array([found[name][:3] for name in names], float).reshape(-1, 3)
    finite = np.append(ends[np.isfinite(ends)], [] if reference is None else reference)
    if len(finite):
        margin = 0.06 * np.ptp(finite) or 0.5
        limits = finite.min() - margin, finite.max() + margin
        colors = [ORANGE if name in marked else BLUE for name in names]
        low, high = np.clip(ends[:, 1:], *limits).T
        ax.hlines(range(len(names)), low, high, colors, linewidth=2, alpha=0.6)
        ax.scatter(ends[:, 0], range(len(names)), 28, colors, zorder=3)
        ax.set_xlim(*limits)
    if reference is not None and np.isfinite(reference):
        ax.axvline(reference, color=GREY, linestyle="--", linewidth=1)
    _label_rows(ax, names)
    _use_si_prefixes(ax.xaxis)
    return _label_axes(
        ax,
        title if len(names) == len(defined) else f"{title}: {len(names)} of {len(found):,}",
        across,
        "",
    )


def draw_trend(
    ax: Axes, found: Mapping[Any, Sequence[float]], title: str, down: str, whole: float
) -> Axes:
    """A value, low and high for each date."""
    days, (values, low, high) = (
        np.array(list(found), "datetime64[D]"),
        np.array([x[:3] for x in found.values()], float).T,
    )
    finite = np.concatenate(
        [[whole], values, np.nanquantile([*low, *high], [0.05, 0.95], method="nearest")]
    )
    finite = finite[np.isfinite(finite)]
    ax.fill_between(
        days, np.maximum(low, -1e300), np.minimum(high, 1e300), color=BLUE, alpha=0.16, linewidth=0
    )
    ax.plot(days, values, color=BLUE, marker="o", markersize=4 if len(days) <= 60 else 0)
    if len(finite):
        margin = 0.15 * np.ptp(finite) or 0.5
        ax.set_ylim(finite.min() - margin, finite.max() + margin)
        ax.axhline(whole, color=GREY, linestyle="--", linewidth=1)
    ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    _use_si_prefixes(ax.yaxis)
    return _label_axes(ax, title, "", down)
