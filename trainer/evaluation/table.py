"""An evaluation as tables, and those as text for the terminal."""

from collections.abc import Callable, Iterable, Iterator

from tabulate import tabulate

from kgrrg.trainer.evaluation.calls import TITLES
from kgrrg.trainer.evaluation.denials import CLEARED_OF
from kgrrg.trainer.evaluation.evaluate import Evaluation, scope
from kgrrg.trainer.evaluation.readers import PANEL_FINDINGS
from kgrrg.trainer.evaluation.statistics import Estimate
from kgrrg.trainer.evaluation.texts import TextScores
from kgrrg.trainer.evaluation.validation.tables import format_validation

#: Rows of cells, the headings first.
Table = list[list[str]]

_LANGUAGE = {
    **{f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
}


def format_evaluation(result: Evaluation) -> str:
    """The whole evaluation as plain text."""
    tables = (
        tabulate(table, "firstrow", disable_numparse=True)
        for table in (
            text_table(result),
            style_table(result),
            finding_table(result),
            reader_table(result),
            call_table(result),
            subgroup_table(result),
            mark_table(result),
        )
        if table
    )
    return "\n\n".join(
        [heading(result), *tables, "\n".join(summary(result)), format_validation(result.validation)]
    )


def heading(result: Evaluation) -> str:
    """What was scored, and how."""
    views = "frontal view only" if result.frontal_only else "all views"
    scored = scope(
        result.split, result.studies, result.total_studies, result.automatic_split, result.left_out
    )
    texts = "None has a findings section, so findings alone are scored."
    if result.studies_with_text:
        texts = f"Texts are scored for the {result.studies_with_text} with a findings section, and findings for all."
    return (
        f"{result.model} (bundle {result.bundle_hash[:12]}) on {scored}.\n{texts}\n"
        f"{views.capitalize()}, {result.style} style, beam {result.beam}, {result.operating_point} thresholds. "
        "In brackets: 95% intervals."
    )


def text_table(result: Evaluation) -> Table:
    """The drafts beside the controls. Empty if no study has a text to compare with."""
    if not result.drafts:
        return []
    systems = {
        "drafts": result.drafts,
        "fixed report": result.fixed_report,
        "nearest neighbour": result.nearest_neighbour,
        "shuffled images": result.shuffled_images,
    }

    def row(title: str, cell: Callable[[TextScores], object]) -> list[str]:
        return [title, *(str(cell(scores)) if scores else "n/a" for scores in systems.values())]

    def rows(titles: dict[str, str], cell: Callable[[TextScores, str], object]) -> Table:
        return [row(title, lambda scores: cell(scores, key)) for key, title in titles.items()]  # noqa: B023

    clinical = {
        key: f"Clinical {key.replace('_', ' ').replace('f1', 'F1')}" for key in result.drafts.clinical
    }
    defects = {key: f"With a {key.replace('_', ' ')}" for key in result.drafts.defects}
    return [
        ["", *systems],
        *rows(_LANGUAGE, lambda scores, key: _figure(scores.language[key])),
        row("Finding F1", lambda scores: _figure(scores.finding_f1)),
        *rows(clinical, lambda scores, key: _figure(scores.clinical[key])),
        row("Distinct reports", lambda scores: scores.distinct_reports),
        *rows(defects, lambda scores, key: scores.defects[key]),
    ]


def style_table(result: Evaluation) -> Table:
    """What each style's texts assert, beside what they wrongly deny."""
    styles = list(result.styles.values())
    if not styles:
        return []
    figures = {
        "Finding F1 of the text": [s.finding_f1 for s in styles],
        "False denials: of all positives": [s.positives_denied for s in styles],
        "False denials: of readers' marks": [s.marks_denied for s in styles],
        **{
            f"False denials: {_listed([name])}": [s.denied_by_finding[name] for s in styles]
            for name in styles[0].denied_by_finding
        },
        f"Normal studies cleared of {_listed(sorted(CLEARED_OF))}": [s.normals_cleared for s in styles],
        **{
            _LANGUAGE[key]: [s.language[key] for s in styles]
            for key in ("bleu_4", "rouge_l", "cider")
            if styles[0].language
        },
    }
    return [
        ["", *(f"{style} style" for style in result.styles)],
        *([title, *map(_figure, row)] for title, row in figures.items() if row[0].value is not None),
        ["Sentences that say more than the calls", *(str(s.beyond_the_calls) for s in styles)],
        ["Facts of the calls that the text lacks", *(str(s.facts_lost) for s in styles)],
        ["Drafts in fixed phrases, since the decoder failed", *(str(s.fallbacks) for s in styles)],
    ]


def finding_table(result: Evaluation) -> Table:
    """The finding head, label by label."""
    return [
        ["", "assessed", "known", "positives", "AUROC", "sensitivity", "specificity"],
        *(
            [
                name.replace("_", " "),
                "yes" if scores.assessed else "no",
                str(scores.studies),
                str(scores.positives),
                *map(_figure, (scores.auroc, scores.sensitivity, scores.specificity)),
            ]
            for name, scores in result.findings.items()
        ),
    ]


def reader_table(result: Evaluation) -> Table:
    """F1 of the model and of each reader. Empty if the data set has no panel."""
    rows = [
        [
            scores.reader + " (voted on the labels)" * scores.made_the_labels,
            _figure(scores.f1),
            *(_figure(Estimate(own)) for own in scores.by_finding.values()),
        ]
        for scores in result.readers
    ]
    return [["", "panel F1", *(_listed([name]) for name in PANEL_FINDINGS)], *rows] if rows else []


def call_table(result: Evaluation) -> Table:
    """Priorities, stated findings and grades."""
    rows = [[TITLES[name], str(share.cases), _figure(share.mean)] for name, share in result.calls.items()]
    return [["", "of", "mean"], *rows] if rows else []


def subgroup_table(result: Evaluation) -> Table:
    """AUROC by group. Empty if the data set names no groups."""
    rows = [
        [
            _listed([score.finding]),
            f"{score.trait}: {score.value}",
            str(score.studies),
            str(score.positives),
            _figure(score.auroc),
        ]
        for score in result.subgroups
    ]
    return [["", "group", "known", "positives", "AUROC"], *rows] if rows else []


def mark_table(result: Evaluation) -> Table:
    """Readers' boxes and outlines. Empty if the data set has none."""
    together = (
        {"all but cardiomegaly": result.all_marks} if result.all_marks and len(result.marks) > 1 else {}
    )
    rows = [
        [
            _listed([name]),
            str(s.marks),
            *map(_figure, (s.found, s.denied, s.pointed_at, s.given_a_side, s.side_is_right)),
        ]
        for name, s in (result.marks | together).items()
    ]
    headings = [
        "",
        "marks",
        "found",
        "denied by the text",
        "found: pointed at",
        "found: one side",
        "side is right",
    ]
    return [headings, *rows] if rows else []


def summary(result: Evaluation) -> list[str]:
    """The figures that belong in neither table."""
    main = [name for name in result.main_findings if result.findings[name].studies]
    unscored = _listed(result.unscored_findings)
    return [
        f"Main findings with known labels: {_listed(main) or 'none'}",
        f"Mean AUROC of the main findings: {_figure(result.mean_auroc)}",
        f"F1 of the main findings, as listed: {_figure(result.finding_f1)}",
        f"Texts that agree with their findings list: {result.agreement:.1%}",
        f"Studies that the gate would refuse, scored all the same: {result.gate_overridden}",
        *_film_lines(result),
        *([f"Left out for a small image: {result.too_small}"] if result.too_small else []),
        *([f"Not scored, since the model lacks them: {unscored}"] if unscored else []),
    ]


def _film_lines(result: Evaluation) -> Iterator[str]:
    if alarms := result.false_alarms:
        each = "".join(f"; {_listed([name])} {share.value:.3f}" for name, share in alarms.by_finding.items())
        yield f"Of {alarms.studies} studies without a finding, given one: {_figure(alarms.any_finding)}{each}"
    if ratios := result.ratios:
        yield (
            f"Of {ratios.studies} cardiothoracic ratios, measured: {_figure(ratios.measured)}; "
            f"mean error: {_figure(ratios.mean_error)}"
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(name.replace("_", " ") for name in names)


def _figure(figure: Estimate) -> str:
    if figure.value is None:
        return "n/a"
    return f"{figure.value:.3f}" + (" ({:.3f}–{:.3f})".format(*figure.interval) if figure.interval else "")
