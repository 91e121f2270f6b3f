"""Tell from an image's tags how it departs from the standard, upright film. Devices say so in many places."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from pydicom import Dataset

#: `lying` is a bedside film, and `other` a hint too weak to leave an image unread, such as "line check".
Kind = Literal["decubitus", "oblique", "prone", "dual-energy", "enhanced", "lying", "other"]
UNLEARNT_VIEWS: tuple[Kind, ...] = ("decubitus", "oblique", "prone")
#: Further renderings of an exposure.
COMPANIONS: tuple[Kind, ...] = ("dual-energy", "enhanced")

# Over lower-case words without accents. The codes are SNOMED's, old and new, and DICOM's, from PS3.16.
_KINDS: dict[Kind, str] = {
    "decubitus": r"\b(?:[lr]ld|[hf]fd[lr]|[lr]sl|dl[dgei]|32185000|10253(?:5000|6004)|f 1031[789])\b|dec[ui]b|dekub"
    r"|\blat\w* dec\b|seit(?:en)?lage|zijlig|sid[eo]l[ae]|side lying|lying on \w+ side|na boku|laurell|kylki"
    r"|на боку|латеропоз|[側侧][臥卧]|デクビ",
    "oblique": r"\b(?:[lr][lap]o|obl)\b|obli[qc]|schrae?g|schuin|косая|斜位",
    "prone": r"\b(?:pron[eo]|[hf]fp|1240000|f 10310)\b|bauchlage|buiklig|procubitus",
    "dual-energy": r"\b(?:bones?|os|osseo|osso|oseo|hueso|bot|bsi|113062|113097)\b|bone ?(?:sup|rem|im|on)|knochen"
    r"|soft ?tiss|weichteil|tissus? mous?|parties molles|(?:tejidos?|partes) bland|tessuti molli|(?:tecidos|partes)"
    r" moles|weke delen|mjukdel|subtra[ck]t|soustraction|sustrac|sottraz|clear ?read|(?:low|high) ?energy"
    r"|骨(?:抑制|減弱|画像)|軟部",
    "enhanced": r"\b(?:edges?|enh|113086)\b|edge ?enh|enhanc|sharpen|companion|kanten|rehauss|renforc|realce|realza"
    r"|accentua|randversterk|kantforst|(?:line|tube|catheter|picc|pneumothorax)s? (?:visuali|process)|強調|增强",
    "lying": r"\b(?:supin[eoa]|recumbent|lying|[hf]fs|102538003|40199007|f 10450|f 10340|couche|acostado|deitado)\b"
    r"|liegen|rue?ckenlage|ligg[ae]nd|lezac|лежа|[臥卧]位",
    "other": r"\b(?:lines?|tubes?|picc|ribs?|processed|copy|inver\w+)\b|[ck]atheter|dual ?energ|lordo|e[xk]s?pir",
}
# In Romance languages every lying position is a decubitus.
_ON_THE_BACK = r"decubit\w+ (?:dorsal|supin)\w*|dorsal decubitus"
_DENIED = r"\b(?:no|non|not|without|ohne|sans|sin|senza|zonder) \w+(?: enh\w+)?|unenhanced|\w+ enh\w+ (?:off|none|0)\b"
_TAGS = (
    "ViewPosition",
    "PatientPosition",
    "ImageType",
    "SeriesDescription",
    "ProtocolName",
    "ImageComments",
    "ImageLabel",
    "DerivationDescription",
    "AcquisitionDeviceProcessingDescription",
    "ViewCodeSequence",
    "ViewModifierCodeSequence",
    "PatientOrientationCodeSequence",
    "PatientOrientationModifierCodeSequence",
    "DerivationCodeSequence",
    "PerformedProtocolCodeSequence",
)


class Variant(NamedTuple):
    """One tag's word that an image is of this kind."""

    kind: Kind
    keyword: str


def read_variants(dataset: Dataset) -> tuple[Variant, ...]:
    """A study's description is not read, since it names the views of all its images."""
    found = []
    for keyword in _TAGS:
        text = unicodedata.normalize("NFKD", " , ".join(_texts(dataset, keyword))[:2000].lower())
        words = re.sub(r"[^\w,]+|_", " ", unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", text)))
        if words:
            words = re.sub(_DENIED, "", re.sub(_ON_THE_BACK, "supine", words))
            kinds = [kind for kind, pattern in _KINDS.items() if re.search(pattern, words)]
            # A remark may mention a bone or an edge.
            is_remark = keyword == "ImageComments" and len(words.split()) > 3
            found += [Variant(kind, keyword) for kind in kinds if not (is_remark and kind in COMPANIONS)]
    return tuple(found)


def _texts(dataset: Dataset, keyword: str) -> Iterator[str]:
    """A tag's values, or the codes and meanings in a sequence, at any depth."""
    with suppress(Exception):
        # pydicom converts a value on first use, and a malformed one can raise anything.
        if keyword.endswith("Sequence"):
            parts = (part for item in dataset.get(keyword) or () for part in item.iterall())
            yield from (str(part.value) for part in parts if part.keyword in ("CodeValue", "CodeMeaning"))
        else:
            yield str(dataset.get(keyword) or "")
