"""What the graph's triplets, which a finding carries as evidence, say of it beside the study's other findings."""

from kgrrg_sdk.assessment import Finding, Triplet
from kgrrg_sdk.schema import Schema
from kgrrg_sdk.text.labeller import mention_test


def is_suggestion(triplet: Triplet, shadow: str, cause: str, schema: Schema) -> bool:
    """Whether it says that one finding suggests the other, which is not merely a kind of it."""
    return (
        triplet.relation == "suggestive_of"
        and shadow not in schema.with_parents({cause})
        and mention_test(shadow, schema)(triplet.source)
        and mention_test(cause, schema)(triplet.target)
    )


def is_basal(triplet: Triplet, name: str, schema: Schema) -> bool:
    """Whether it puts that finding at the base of a lung."""
    return triplet[1:] == ("located_at", "base") and mention_test(name, schema)(triplet.source)


def suggests(shadow: Finding, cause: Finding, schema: Schema) -> bool:
    """Whether reports take the one for a sign of the other."""
    return any(is_suggestion(triplet, shadow.name, cause.name, schema) for triplet in _triplets(shadow))


def lies_at_the_base(finding: Finding, schema: Schema) -> bool:
    """Whether reports find it there."""
    return any(is_basal(triplet, finding.name, schema) for triplet in _triplets(finding))


def _triplets(finding: Finding) -> tuple[Triplet, ...]:
    return finding.evidence.triplets if finding.evidence else ()
