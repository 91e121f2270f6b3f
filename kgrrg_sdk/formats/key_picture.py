"""The key image's pixels: the film, its marks, and words that say what they are."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kgrrg_sdk.assessment import Finding
from kgrrg_sdk.formats import notices
from kgrrg_sdk.formats.originals import Original
from kgrrg_sdk.formats.pictures import picture_of, with_lines
from kgrrg_sdk.geometry import Box
from kgrrg_sdk.report import Report
from kgrrg_sdk.writing.impression import conclusions_on

_SIDE, _TYPE_SIZE, _LINE, _MARGIN, _CHARACTERS, _MOST_LINES = 1024, 24, 32, 14, 76, 16
_CAUTION, _WHITE = (255, 214, 64), (255, 255, 255)
# Each also has its number, for a grey screen.
_INKS = (255, 110, 90), (130, 235, 130), (255, 150, 255), (255, 190, 80), (170, 170, 255)

Line = tuple[str, tuple[int, int, int]]


def stated_findings(report: Report) -> list[Finding]:
    """Those that the text states or hedges, the most urgent first."""
    stated = (finding for finding in notices.coded_findings(report) if finding.present or finding.hedged)
    return sorted(stated, key=lambda finding: (not finding.present, not report.schema[finding.name].critical))


def key_view(report: Report) -> int:
    """The view that shows the most urgent finding."""
    return next((region.view for finding in stated_findings(report)[:1] for region in finding.regions), 0)


def key_picture(report: Report, original: Original) -> Image.Image:
    """A heading, the film of the `key_view`, and a legend."""
    font, view, stated = ImageFont.load_default(_TYPE_SIZE), key_view(report), stated_findings(report)
    film = with_lines(
        picture_of(original, _SIDE), original.view, {} if view else report.measurements
    ).convert("RGB")
    legend: list[Line] = []
    for number, finding in enumerate(stated, start=1):
        ink = _INKS[(number - 1) % len(_INKS)]
        boxes = [
            original.view.geometry.box_to_input(region.box)
            for region in finding.regions
            if region.view == view
        ]
        _outline(film, boxes, number, ink, font)
        (conclusion,) = conclusions_on([finding.name], report.assessment, report.template)
        notes = notices.figures(finding).partition(",")[0], "by a reader" * finding.edited
        note = ", ".join(
            filter(None, (*notes, "" if boxes else "on another view" if finding.regions else "no box"))
        )
        legend.append((f"{number}  {conclusion.text}" + f" ({note})" * bool(note), ink))
    if not stated or report.is_edited:
        legend.append((report.impression or report.template.phrase("see_text"), _WHITE))
    legend.append((notices.measured(report), _WHITE))
    legend += ((f"Warning: {notices.without_paths(w, report.sources)}", _CAUTION) for w in report.warnings)
    above = _wrapped([(notices.headline(report), _CAUTION)])
    below = [
        *_wrapped(legend)[:_MOST_LINES],
        ("An unmarked part is not thereby normal. Read the original image.", _WHITE),
    ]
    top = 2 * _MARGIN + _LINE * len(above)
    picture = Image.new("RGB", (_SIDE, top + film.height + 2 * _MARGIN + _LINE * len(below)))
    picture.paste(film, ((_SIDE - film.width) // 2, top))
    for start, lines in ((0, above), (top + film.height, below)):
        for row, (text, ink) in enumerate(lines):
            ImageDraw.Draw(picture).text((_MARGIN, start + _MARGIN + row * _LINE), text, ink, font)
    return picture


def _outline(
    film: Image.Image,
    boxes: Sequence[Box],
    number: int,
    ink: tuple[int, int, int],
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
) -> None:
    draw = ImageDraw.Draw(film)
    for box in (np.multiply(own, film.size * 2).tolist() for own in boxes):
        # So that it shows on bone too.
        draw.rectangle(np.add(box, (-1, -1, 1, 1)).tolist(), outline="black", width=5)
        draw.rectangle(box, outline=ink, width=3)
        # Findings often share a box, so each number has its own place along the edge.
        place = min(box[0] + 8 + 22 * (number - 1), film.width - _LINE), box[1] + 4
        draw.text(place, str(number), ink, font, stroke_width=3, stroke_fill=(0, 0, 0))


def _wrapped(lines: Sequence[Line]) -> list[Line]:
    return [
        (part, ink) for text, ink in lines for part in textwrap.wrap(notices.printable(text), _CHARACTERS)
    ]
