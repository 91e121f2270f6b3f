"""An evaluation as files: JSON, and one self-contained page with ROC and calibration plots."""

import base64
import io
from collections.abc import Callable
from html import escape
from pathlib import Path

import msgspec
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binomtest
from tabulate import tabulate

from kgrrg.trainer.evaluation.evaluate import Evaluation
from kgrrg.trainer.evaluation.findings import FindingScores
from kgrrg.trainer.evaluation.table import (
    Table,
    finding_table,
    heading,
    mark_table,
    style_table,
    subgroup_table,
    summary,
    text_table,
)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem .6rem; border-bottom: 1px solid #d9dee5; white-space: pre }
img { width: 100% }
"""
_COLUMNS = 5


def save_evaluation(result: Evaluation, folder: Path) -> None:
    """Write `evaluation.json` and `evaluation.html` in `folder`, which must exist."""
    (folder / "evaluation.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)))
    (folder / "evaluation.html").write_text(to_html(result), encoding="utf-8")


def to_html(result: Evaluation) -> str:
    """The page. It loads nothing from outside."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Evaluation of {escape(result.model)}</title>
<style>{_STYLE}</style>
<h1>Evaluation of {escape(result.model)}</h1>
<p>{escape(heading(result))}</p>
<ul>{"".join(f"<li>{escape(line)}</li>" for line in summary(result))}</ul>
{_text_section(result)}
{_section("What each style denies", style_table(result))}
<h2>Findings</h2>
{_html_table(finding_table(result))}
{_section("By group", subgroup_table(result))}
{_section("Readers' marks", mark_table(result))}
{_plot_sections(result)}
</html>
"""


def _section(title: str, table: Table) -> str:
    return f"<h2>{title}</h2>\n{_html_table(table)}" if table else ""


def _text_section(result: Evaluation) -> str:
    if not (table := text_table(result)):
        return ""
    return f"""<h2>Reports beside the controls</h2>
<p>One fixed report gets high language scores and detects nothing. Finding F1, and its fall when the images
are shuffled, show whether the drafts read the image.</p>
{_html_table(table)}"""


def _plot_sections(result: Evaluation) -> str:
    plotted = {
        name: scores
        for name, scores in result.findings.items()
        if scores.studies and (scores.assessed or name in result.main_findings)
    }
    if not plotted:
        return ""
    return f"""<h2>ROC curves</h2>
<p>The dot is the operating point.</p>
{_plots(plotted, _draw_roc, "1 − specificity", "sensitivity")}
<h2>Calibration</h2>
<p>Studies are grouped by probability. Bars are 95% intervals. A calibrated model is on the diagonal.</p>
{_plots(plotted, _draw_calibration, "probability", "share with the finding")}"""


def _html_table(table: Table) -> str:
    return tabulate(table, "firstrow", "html", disable_numparse=True)


def _plots(
    findings: dict[str, FindingScores], draw: Callable[[Axes, FindingScores], None], across: str, up: str
) -> str:
    rows = -(-len(findings) // _COLUMNS)
    figure = Figure(figsize=(2.2 * _COLUMNS, 2.3 * rows + 0.3), layout="constrained")
    for place, (name, scores) in enumerate(findings.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, place, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)
        axes.set_title(name.replace("_", " "), fontsize="medium")
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
        draw(axes, scores)
    figure.supxlabel(across, fontsize="medium")
    figure.supylabel(up, fontsize="medium")
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{up} against {across}" src="data:image/svg+xml;base64,{encoded}">'


def _draw_roc(axes: Axes, scores: FindingScores) -> None:
    if scores.sensitivity.value is not None and scores.specificity.value is not None:
        axes.plot(*zip(*scores.roc, strict=True))
        axes.plot(1 - scores.specificity.value, scores.sensitivity.value, "o")
        axes.text(0.97, 0.05, f"AUROC {scores.auroc.value:.2f}", horizontalalignment="right")


def _draw_calibration(axes: Axes, scores: FindingScores) -> None:
    for group in scores.calibration:
        axes.vlines(
            group.mean_probability, *binomtest(group.positives, group.studies).proportion_ci(), alpha=0.4
        )
        axes.plot(group.mean_probability, group.positives / group.studies, "o", color="C0", markersize=4)
