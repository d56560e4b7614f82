"""Plots of a result's figure against the budget, the queries, the severity or the radius."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, MultipleLocator

from ...errors import ToughenError, require_choice
from ..records import EvalRecord, Json, Results, level_of
from ..results import Evaluation
from ..scores import Score, TaskScore
from . import wording
from .style import ATTACKED, CLEAN, FAINT, OTHER, PALETTE, as_percent, styled


def plot(result: Evaluation, ax: Axes | None, label: str | None, against: str | None) -> Axes:
    results = Results.of(result)
    against = against or ("queries" if result.queries and len(result.curve) < 2 else "eps")
    require_choice("against", against, "eps", "queries")
    if against == "queries" and result.queries is None:
        raise ToughenError("Only a black box's attacks count queries; leave out against.")
    if ax is not None and not isinstance(ax, Axes):
        raise ToughenError(f"ax must be matplotlib's Axes, such as plot returns, not {ax!r:.60}.")
    with styled():
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=(5.5, 3.5), layout="constrained")[1]
        if against == "queries":
            draw_against_queries(ax, results.first, label)
        elif result.kind == "corruption":
            draw_against_severity(ax, results.evaluations, label)
        elif result.task:
            draw_figure_against_eps(ax, results, label)
        elif result.upper:
            draw_certified(ax, results.first, label)
        else:
            draw_against_eps(ax, results, label)
    return ax


def draw_against_eps(axes: Axes, results: Results, label: str | None = None) -> None:
    points, measure = _by_budget(results), wording.terms(results.first).measure
    if proved := {point.eps: point.robust for point in results.verified_curve}:
        _with_open_band(axes, points, proved, label)
    else:
        _with_interval(axes, points, label or measure)
    if not (label or proved) and any(abs(s.balanced - s.accuracy) > 0.02 for s in points.values()):
        balanced = [score.balanced for score in points.values()]
        style = {"color": OTHER, "markersize": 4, "label": f"balanced {measure}"}
        axes.plot(list(points), balanced, "s--", **style)  # type: ignore[arg-type]
    budget_axis(axes, results.first.threat)
    axes.set_ylabel(measure if label else "")
    axes.legend()


def draw_figure_against_eps(axes: Axes, results: Results, label: str | None = None) -> None:
    """Another task's headline figure, beside its trivial baseline and any proved bound."""
    first, terms, proved = results.first, wording.terms(results.first), results.verified
    assert first.task is not None
    _with_interval(axes, _by_budget(results), label or terms.headline, terms.key)
    title = first.task["baseline"]
    if first.baseline and all(line.get_label() != title for line in axes.lines):
        axes.axhline(
            getattr(first.baseline, terms.key), color=ATTACKED, linestyle="--", label=title
        )
    bound = proved.figures[terms.key] if isinstance(proved, TaskScore) else 1e30
    if not label and bound < 3 * axes.dataLim.y1:
        axes.plot(first.level, bound, "v", color=OTHER, label="proved: no worse")
    budget_axis(axes, first.threat, terms.is_share())
    axes.set_ylabel(terms.headline)
    axes.legend()


def draw_against_queries(axes: Axes, evaluation: EvalRecord, label: str | None = None) -> None:
    assert evaluation.queries is not None
    measure = wording.terms(evaluation).measure
    _with_interval(axes, dict(evaluation.queries.curve), label or measure)
    axes.set_xscale("symlog", linthresh=10, linscale=0.5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="queries for each sample", ylabel=measure if label else "")
    axes.set_xlim(left=-0.8)
    as_percent(axes)
    axes.legend()


def _by_budget(results: Results) -> dict[float, Score]:
    """It leaves out a budget that lies so far off that the fall would vanish beside it."""
    points = {0.0: results.clean} | {p.eps: p.robust for p in results.curve if p.eps}
    *nearer, last = points
    if results.distance and len(nearer) > 2 and last > 2 * nearer[-1]:
        del points[last]
    return points


def draw_against_severity(
    axes: Axes, parts: Sequence[EvalRecord], label: str | None = None
) -> None:
    """The mean of the corruptions, and the first, which is the most harmful."""
    colour, levels = _next_colour(axes), range(len(parts[0].curve) + 1)
    terms = wording.terms(parts[0])
    for title, some, style in (("mean", parts, "o-"), (parts[0].title or "", parts[:1], "s--")):
        shares = [getattr(parts[0].clean, terms.key), *wording.by_severity(some)]
        axes.plot(levels, shares, style, color=colour, label=_named(label, title), gid=style)
    axes.set(xlabel="severity", ylabel=terms.headline)
    figure_axis(axes, terms.is_share())
    axes.legend()


def _with_interval(
    axes: Axes, points: Mapping[float, Score], label: str, figure: str = "accuracy"
) -> None:
    colour, places, scores = _next_colour(axes), list(points), points.values()
    ends = (s.interval if figure == "accuracy" else s.intervals[figure] for s in scores)  # type: ignore[index]
    low, high = zip(*ends, strict=True)
    axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
    values = [getattr(score, figure) for score in scores]
    axes.plot(places, values, "o-", color=colour, label=label, gid="o-")


def _with_open_band(
    axes: Axes, unbroken: Mapping[float, Score], proved: Mapping[float, Score], label: str | None
) -> None:
    colour, places = _next_colour(axes), list(unbroken)
    upper = [score.accuracy for score in unbroken.values()]
    lower = [proved[eps].accuracy if eps else upper[0] for eps in places]
    axes.plot(places, upper, "s--", color=colour, ms=4, label=_named(label, "unbroken: at most"))
    style = {"color": colour, "alpha": 0.2, "linewidth": 0, "label": None if label else "open"}
    axes.fill_between(places, lower, upper, **style)  # type: ignore[arg-type]
    axes.plot(places, lower, "o-", color=colour, label=_named(label, "proved: at least"), gid="o-")


def _next_colour(axes: Axes) -> str:
    """Each result on one set of axes has a line with this id."""
    return PALETTE[sum(line.get_gid() == "o-" for line in axes.lines) % len(PALETTE)]


def _named(label: str | None, line: str) -> str:
    return f"{label}, {line}" if label else line


def budget_axis(axes: Axes, threat: Json, share: bool = True) -> None:
    """Labels a plot of accuracy against ε, and marks the threat's own."""
    own = threat["eps"]
    level, most = level_of(threat), axes.dataLim.x1
    if level <= most and all(line.get_label() != "the threat's ε" for line in axes.lines):
        axes.axvline(level, color=FAINT, linestyle=":", label="the threat's ε")
    counts = wording.swaps_words(threat) or threat["name"] == "l0"
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=counts and level >= 1))
    if "/255" in wording.eps(level) and most >= 2 / 255:
        axes.xaxis.set_major_locator(MultipleLocator(max(1, round(most * 255 / 4)) / 255))
        axes.xaxis.set_major_formatter(lambda value, _: wording.eps(value))
    axes.set_xlabel("ε of the widest channel" if isinstance(own, list) else "ε")
    if "members" in threat:
        axes.set_xlabel("ε, as a multiple of every threat's budget")
    if wording.swaps_words(threat):
        axes.set_xlabel("ε, as a share of the words" if threat.get("share") else "ε, in words")
    figure_axis(axes, share)


def figure_axis(axes: Axes, share: bool) -> None:
    if share:
        as_percent(axes)
    else:
        axes.set_ylim(min(0, axes.dataLim.y0), 1.05 * axes.dataLim.y1 or 1)


def draw_certified(axes: Axes, evaluation: EvalRecord, label: str | None = None) -> None:
    # Between two radii, each bound is the weaker of its neighbours.
    lines = (
        (evaluation.upper, "s--", "steps-post", ATTACKED, "left by an attack: at most"),
        (evaluation.curve, "o-", "steps-pre", CLEAN, "certified: at least"),
    )
    for points, style, steps, colour, line in lines:
        radii = [point.eps for point in points]
        shares = [point.robust.accuracy for point in points]
        axes.plot(
            radii, shares, style, drawstyle=steps, color=colour, ms=4, label=_named(label, line)
        )
    axes.set_xlabel("L2 radius")
    as_percent(axes)
    axes.legend()
