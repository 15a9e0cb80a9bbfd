"""How much each row forgets, against how well it learns."""

import numpy as np

from cl_orl.reporting.comparisons import Comparison
from cl_orl.reporting.plots import layout, words
from cl_orl.reporting.plots.layout import Drawing
from cl_orl.reporting.plots.lines import BAR, Means, limits
from cl_orl.reporting.plots.style import Style


def forgetting_against_plasticity(comparison: Comparison, style: Style) -> Drawing | None:
    """A point for each row. One that forgets nothing because it learns nothing lies far left."""
    if not comparison.is_scored or len(comparison.tasks) == 1:
        return None
    figure, panel = layout.one_panel()
    groups = comparison.groups
    plasticity = [Means.of(group, group.just_learned.mean(axis=1)) for group in groups]
    forgetting = [Means(group.sample("forgetting")) for group in groups]
    for group, x, y in zip(groups, plasticity, forgetting, strict=True):
        panel.hlines(y.value, *x.interval(style.spread), color=style.look(group).colour, **BAR)
        panel.vlines(x.value, *y.interval(style.spread), color=style.look(group).colour, **BAR)
        panel.plot(x.value, y.value, label=group.label, **style.look(group).point)
    ranges = np.array([limits(plasticity, style), limits(forgetting, style)])
    # Both are in points of score. An axis much shorter than the other would magnify its noise.
    spans = np.ptp(ranges, axis=1, keepdims=True)
    ranges += (spans.max() / 2 - spans).clip(0) * [-0.5, 0.5]
    panel.set(xlim=ranges[0], ylim=ranges[1])
    panel.grid()
    score = words.score_name(comparison)
    upwards = words.with_origin(style.renamed("forgetting"), comparison)
    layout.legend(figure, words.entries(groups, style), with_lines=False)
    layout.label_axes(figure, f"Plasticity: {score} when just learned", upwards)
    return Drawing(
        figure,
        f"Forgetting against plasticity, {words.on(comparison)}. Plasticity is the tasks' mean "
        f"{score} just after each is learned, and forgetting the mean fall from there to the end, "
        f"so the lower right is best. {words.points(groups, forgetting, style)}",
    )
