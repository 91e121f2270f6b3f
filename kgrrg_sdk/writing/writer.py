"""The words of one model's reports, in either style."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgrrg_sdk.coded import Coded
from kgrrg_sdk.decoding.review import marked_sentences, text_warnings, with_every_finding
from kgrrg_sdk.decoding.search import Hypothesis
from kgrrg_sdk.description import ModelDescription, Style
from kgrrg_sdk.findings.schema import NO_FINDING, Schema
from kgrrg_sdk.imaging.header import Header
from kgrrg_sdk.report import Finding, Measurements
from kgrrg_sdk.writing.plan import Plan
from kgrrg_sdk.writing.prose import Prose, free_prose, impression_of, plain_prose
from kgrrg_sdk.writing.site_wording import in_site_words
from kgrrg_sdk.writing.template import Template


class Written(NamedTuple):
    """All the words, and how they fall short."""

    prose: Prose
    impression: str
    warnings: tuple[Coded, ...]


@dataclass(frozen=True)
class Writer:
    """`schema` is the model's, with the site's choices."""

    model: ModelDescription
    schema: Schema
    template: Template
    usual_sentences: Sequence[str]

    def write(
        self,
        style: Style,
        plan: Plan,
        best: Hypothesis,
        findings: Sequence[Finding],
        measurements: Measurements,
    ) -> Written:
        """From the `best` that search found."""
        schema, head = self.schema, self.model.findings
        impression = impression_of(plan, findings, schema, measurements)
        if style == "plain":
            prose = plain_prose(plan, best.draft.sentences, findings, measurements, schema, self.template)
            return Written(prose, impression, ())
        best = with_every_finding(best, findings, self.model)
        if self.usual_sentences:
            present = {finding.name for finding in findings if finding.present} - {NO_FINDING}
            usual = [tuple(sentence.split()) for sentence in self.usual_sentences]
            sentences = in_site_words(best.draft.sentences, usual, present | best.draft.asserted, schema)
            best = best._replace(draft=best.draft._replace(sentences=tuple(sentences)))
        prose = free_prose(marked_sentences(best, head), schema, self.template)
        return Written(prose, impression, text_warnings(best, findings, head))


def technique_of(headers: Sequence[Header]) -> str | None:
    """The views as their tags name them, if each does."""
    if not all(header.tagged_view for header in headers):
        return None
    views = " and ".join("lateral" if h.tagged_view == "lateral" else h.view_position for h in headers)
    return f"{views[0].upper()}{views[1:]} view{'s' * (len(headers) > 1)}."
