"""A damaged file gives a report or one of our own errors, and nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reading import FORMS

from dicom_files import twelve_bit
from kgrrg_sdk import InputError

KINDS = [
    "ImplicitVRLittleEndian",
    "ExplicitVRBigEndian",
    "DeflatedExplicitVRLittleEndian",
    "RLELossless",
    "JPEGExtended12Bit",
    "JPEGLosslessSV1",
    "JPEGLSLossless",
    "JPEG2000Lossless",
    "HTJ2KLossless",
    "VOI LUT wins over a window",
    "no file meta, implicit",
    "16-bit PNG",
    "RGB JPEG",
    "16-bit TIFF",
]


def mutate(data, seed):
    rng = np.random.default_rng(seed)
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        # Most of what a parser trusts lies near the start.
        place = int(rng.integers(min(len(data), rng.choice([900, 900, len(data)])) + 1))
        match rng.integers(8):
            case 0:
                del data[place:]
            case 1:
                del data[place : place + rng.integers(1, 40)]
            case 2:
                data[place : place + 4] = b"\xff\xff\xff\x7f"
            case _:
                data[place : place + 1] = rng.bytes(1)
    return bytes(data)


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_files(chest, reporter, kind, capfd):
    original = FORMS[kind](twelve_bit(chest[::2, ::2]))

    @settings(max_examples=40)
    @given(st.integers(0, 2**32))
    def check(seed):
        try:
            outcome = reporter.generate(mutate(original, seed), beam=1).text
        except InputError as error:
            outcome = str(error)
            assert outcome.startswith("<image 1>: ")
        assert outcome
        assert "Secret" not in outcome

    check()
    assert capfd.readouterr().out == ""
