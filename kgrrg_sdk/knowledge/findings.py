"""What the index and the graph know of each finding, and what that makes of one study."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.assessment import Case, Finding, FindingEvidence, Triplet
from kgrrg_sdk.knowledge.base import RELATIONS, KnowledgeBase
from kgrrg_sdk.knowledge.cases import CaseSearch, log_odds
from kgrrg_sdk.knowledge.links import is_basal, is_suggestion
from kgrrg_sdk.schema import NO_FINDING, Schema
from kgrrg_sdk.text.labeller import mention_test

_NEAREST, _SHOWN_CASES, _SHOWN_TRIPLETS = 10, 3, 4
_LEAST_FOR_A_LINK = 3  # reports
_MODIFY = RELATIONS.index("modify")  # grades and sides in other reports, which say nothing of this film


class FindingKnowledge:
    """Each finding's entities, relations and cases are looked up when they are first needed."""

    def __init__(self, knowledge: KnowledgeBase, schema: Schema) -> None:
        self._knowledge, self._schema = knowledge, schema
        self._search = CaseSearch(knowledge.cases) if knowledge.cases else None
        self._triplets, self._related = cache(self._find_triplets), cache(self._find_related)
        self._denied = np.strings.startswith(knowledge.graph.entities, "no ")
        self._links = cache(self._find_link)

    def refined(self, probabilities: Floats, places: Floats) -> Floats:
        """`probabilities`, corrected by the labels of the site's own studies that look alike, if it indexed any."""
        if not (self._search and self._search.has_added):
            return probabilities
        logits = log_odds(probabilities)
        corrections = [
            self._search.correction(label, self._related(name), logits, places)
            for label, name in enumerate(self._schema.names)
        ]
        return np.asarray(1 / (1 + np.exp(-logits - corrections)), np.float32)

    def with_evidence(
        self, findings: Sequence[Finding], probabilities: Floats, places: Floats
    ) -> tuple[Finding, ...]:
        """`findings`, the present ones with their evidence. `probabilities` are the model's own."""
        logits = log_odds(probabilities)
        present = [finding.name for finding in findings if finding.present and finding.name != NO_FINDING]
        return tuple(
            replace(finding, evidence=self._evidence(label, present, logits, places))
            if finding.name in present
            else finding
            for label, finding in enumerate(findings)
        )

    def _evidence(
        self, label: int, present: Sequence[str], logits: Floats, places: Floats
    ) -> FindingEvidence:
        name, knowledge, search = self._schema.names[label], self._knowledge, self._search
        # Those that a draft's wording may rest on come first.
        links = [triplet for other in present for triplet in self._links(name, other)]
        triplets = tuple(dict.fromkeys([*links, *islice(self._triplets(name), _SHOWN_TRIPLETS)]))[
            :_SHOWN_TRIPLETS
        ]
        if not search:
            return FindingEvidence((), 0, 0, triplets)

        def best(among: str, count: int) -> list[tuple[int, float]]:
            rows, similarities = search.similar(label, among, self._related(name), logits, places)
            order = np.argsort(-similarities, kind="stable")[:count]
            return list(zip(rows[order].tolist(), similarities[order].tolist(), strict=True))

        nearest = [search.cases.case_labels[row, label] for row, _ in best("known", _NEAREST)]
        named = [
            (str(search.cases.case_ids[row]), round(score, 3)) for row, score in best("present", _SHOWN_CASES)
        ]
        cases = (
            Case(id, score, knowledge.reports.get(id), knowledge.thumbnails.get(id)) for id, score in named
        )
        return FindingEvidence(tuple(cases), len(nearest), int(sum(nearest)), triplets)

    def _find_triplets(self, name: str) -> dict[Triplet, int]:
        """Where the finding lies, and what it suggests or is suggested by, with its reports. The commonest first."""
        graph, mentions = self._knowledge.graph, mention_test(name, self._schema)
        entities, denied, (sources, relations, targets) = (
            graph.entities.tolist(),
            self._denied,
            graph.triplets.T,
        )
        usable = ~(denied[sources] | denied[targets]) & (relations != _MODIFY)
        own, ends = np.zeros_like(denied), list({*sources[usable].tolist(), *targets[usable].tolist()})
        own[ends] = [mentions(entities[end]) for end in ends]
        rows = np.flatnonzero(usable & (own[sources] | own[targets])).tolist()
        found = ((graph.triplet(row), int(graph.triplet_counts[row])) for row in rows)
        # An effusion that is pericardial is not the finding.
        return {
            t: count for t, count in found if t.relation != "located_at" or mentions(f"{t.target} {t.source}")
        }

    def _find_link(self, name: str, other: str) -> list[Triplet]:
        """The commonest triplet in which it suggests the `other`; or for itself, that puts it at a base."""
        schema = self._schema
        own = (triplet for triplet, count in self._triplets(name).items() if count >= _LEAST_FOR_A_LINK)
        return [
            t
            for t in own
            if (is_basal(t, name, schema) if name == other else is_suggestion(t, name, other, schema))
        ][:1]

    def _find_related(self, name: str) -> list[int]:
        """The labels of its parents and children, and of the findings at the other ends of its triplets."""
        schema, ends = self._schema, {end for triplet in self._triplets(name) for end in triplet[::2]}
        kin = schema.with_parents({name}) | schema.with_children({name})
        return [
            label
            for label, other in enumerate(schema.names)
            if other != name and (other in kin or any(map(mention_test(other, schema), ends)))
        ]
