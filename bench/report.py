"""Figures, the targets that they are held to, and the plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def rounded(value: float) -> str:
    """To three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, then the least and the most."""
    return f"{rounded(median(values))} ({rounded(min(values))} to {rounded(max(values))})"


@dataclass
class Report:
    targets: list[tuple[str, str, str, str]] = field(default_factory=list)
    # The plot's panels, each with its bars.
    rates: dict[str, dict[str, float]] = field(default_factory=dict)

    def at_least(self, work: str, figure: float, target: float) -> None:
        self._add(work, rounded(figure), f"at least {target:g}", figure >= target)

    def at_most(self, work: str, figure: float, target: float) -> None:
        self._add(work, rounded(figure), f"at most {target:g}", figure <= target)

    def _add(self, work: str, figure: str, target: str, met: bool) -> None:
        self.targets.append((work, figure, target, "met" if met else "**missed**"))

    def print_targets(self) -> None:
        if self.targets:
            print("\n## Targets")
            table(["Work", "Figure", "Target", "Verdict"], self.targets)

    def plot(self, path: Path) -> None:
        from matplotlib import rcParams
        from matplotlib.figure import Figure

        rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
        heights = [len(bars) for bars in self.rates.values()]
        figure = Figure(figsize=(7, 0.22 * sum(heights) + 0.4 * len(heights)), layout="constrained")
        panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for panel, (title, bars) in zip(panels, self.rates.items(), strict=True):
            colours = ["#1f6feb" if name.startswith("Croupier") else "#9aa0a6" for name in bars]
            drawn = panel.barh(list(bars), list(bars.values()), color=colours)
            panel.bar_label(drawn, [rounded(rate) for rate in bars.values()], padding=3)
            panel.set_title(title, loc="left", fontweight="bold", fontsize=9)
            panel.set(xticks=[], xlim=(0, 1.2 * max(bars.values())))
            panel.spines[["top", "right", "bottom"]].set_visible(False)
            panel.invert_yaxis()
        figure.savefig(path, metadata={"Date": None, "Creator": None})
