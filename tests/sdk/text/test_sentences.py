"""Between prose and tokens. Every sentence here is made up."""

import pytest

from kgrrg_sdk.text.sentences import split_sentences, to_prose


def test_prose_comes_back_in_sentence_case():
    text = "The PICC ends in the SVC, near T6. A 1.5 cm left-sided nodule."
    assert to_prose(split_sentences("1. " + text.upper())) == text


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("- Ribs intact\n- No effusion", "Ribs intact. No effusion."),
        ("1) Ribs intact\r2) No effusion", "Ribs intact. No effusion."),
        ("Ribs intact\nNo effusion\nBig heart", "Ribs intact. No effusion. Big heart."),
        ("No sign of a pleural\neffusion or\n\nof edema.", "No sign of a pleural effusion or of edema."),
        ("A left-\nsided nodule of\n1.5 cm.", "A left-sided nodule of 1.5 cm."),
        ("Scar vs. atelectasis, seen by Dr. Who.", "Scar vs atelectasis, seen by dr who."),
        (
            "Since this morning someone has put in a new feeding tube\nwhose end lies in the stomach.",
            "Since this morning someone has put in a new feeding tube whose end lies in the stomach.",
        ),
    ],
)
def test_a_line_end_parts_sentences_unless_it_is_a_wrap(text, prose):
    assert to_prose(split_sentences(text)) == prose
