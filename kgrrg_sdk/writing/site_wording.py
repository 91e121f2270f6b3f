"""A site's usual normal sentences, in place of the decoder's, in the free style."""

from collections.abc import Sequence, Set

from kgrrg_sdk.findings.schema import Schema
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.writing.wording import Words


def in_site_words(
    decoded: Sequence[Words], usual: Sequence[Words], present: Set[str], schema: Schema
) -> list[Words]:
    """The decoder's statements, each `usual` sentence that denies none of them, and its denials of the rest."""
    protected = schema.with_children(present)
    fitting = [
        sentence for sentence in usual if protected.isdisjoint(sentence_claims(sentence, schema).denied)
    ]
    covered = frozenset[str]().union(*(sentence_claims(sentence, schema).denied for sentence in fitting))
    denials = {sentence: sentence_claims(sentence, schema).denied for sentence in decoded}
    statements = [s for s in decoded if not denials[s] or sentence_claims(s, schema).asserted]
    return [
        *statements,
        *fitting,
        *(s for s in decoded if s not in statements and covered.isdisjoint(denials[s])),
    ]
