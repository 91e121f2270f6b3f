"""Between prose and the decoder's tokens."""

import re
from collections.abc import Iterable, Sequence

FULL_STOP = "."

_LIST_NUMBER = re.compile(r"(?:^|(?<=[.:] ))\d\.\s")
_SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[;?!]")
_TOKEN = re.compile(r"\d+\.\d+|[^\W_]+(?:[-/][^\W_]+)*|,")
_ACRONYMS = ("AICD", "AP", "CABG", "COPD", "CT", "ICD", "IJ", "NG", "PA", "PICC", "SVC", "T-spine")
_SPELLING = {acronym.lower(): acronym for acronym in _ACRONYMS}
_VERTEBRA = re.compile(r"[ctl]\d{1,2}")


def split_sentences(text: str) -> list[tuple[str, ...]]:
    """Each sentence as lower-case words and commas, without its full stop."""
    parts = _SENTENCE_END.split(_LIST_NUMBER.sub("", " ".join(text.lower().split())))
    return [sentence for part in parts if (sentence := tidy_commas(_TOKEN.findall(part)))]


def tidy_commas(tokens: Iterable[str]) -> tuple[str, ...]:
    """Drop leading, trailing and doubled commas."""
    kept: list[str] = []
    for token in tokens:
        if token != "," or (kept and kept[-1] != ","):
            kept.append(token)
    return tuple(kept[:-1] if kept and kept[-1] == "," else kept)


def to_prose(sentences: Iterable[Sequence[str]]) -> str:
    """Sentences in normal sentence case."""
    written = []
    for sentence in sentences:
        words = (
            word.upper() if _VERTEBRA.fullmatch(word) else _SPELLING.get(word, word) for word in sentence
        )
        line = " ".join(words).replace(" ,", ",")
        written.append(line[:1].upper() + line[1:] + FULL_STOP)
    return " ".join(written)
