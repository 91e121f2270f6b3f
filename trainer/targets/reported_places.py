"""Rough marks, from the sides and zones that reports give their findings. They teach the maps, and score nothing."""

from collections import defaultdict
from collections.abc import Sequence

from kgrrg.trainer.data.annotations import Annotation
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.targets.marks import Marks
from kgrrg_sdk.schema import LUNGS, PLEURA, Schema
from kgrrg_sdk.text.claims import places_in
from kgrrg_sdk.text.labeller import sentence_claims
from kgrrg_sdk.text.sentences import split_sentences

# In fractions of an upright film, and wide enough for any build.
_ACROSS = {"right": (0.04, 0.47), "left": (0.53, 0.96), "bilateral": (0.04, 0.96)}
_DOWN = {"upper": (0.04, 0.45), "middle": (0.25, 0.8), "lower": (0.42, 0.96), None: (0.04, 0.96)}


def reported_marks(studies: Sequence[Study], schema: Schema) -> Marks:
    """A box for each finding of the lungs or pleura to which its report gives one side, or both."""
    marks: Marks = defaultdict(dict)
    for study in studies:
        places = defaultdict[str, set[str]](set)
        for sentence in split_sentences(f"{study.findings_text}. {study.impression}" if study.labels else ""):
            for name in sentence_claims(sentence, schema).asserted & study.labels - study.skipped:
                places[name] |= places_in(" ".join(sentence))
        for name, named in sorted(places.items()):
            sides, zones = named & _ACROSS.keys(), named & _DOWN.keys()
            if len(sides) == 1 and schema[name].pathology and schema[name].section in (LUNGS, PLEURA):
                (left, right), (top, bottom) = (
                    _ACROSS[sides.pop()],
                    _DOWN[zones.pop() if len(zones) == 1 else None],
                )
                for path in study.frontals:
                    marks[path][schema.names.index(name)] = [
                        Annotation(path, name, (left, top, right, bottom))
                    ]
    return dict(marks)
