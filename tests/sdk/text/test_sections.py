"""Cutting a report into its sections. Every sentence here is made up."""

import pytest

from kgrrg_sdk.text.sections import cut_sections


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("Findings:\n- No effusion\n- Big heart\nImpression:\n1. Ditto", ("No effusion. Big heart", "Ditto")),
        ("CHEST, TWO VIEWS: Big heart.", ("Big heart.", "")),
        ("Town Hospital\nMRN: 12\nHistory: Cough\nHEART: Big", ("HEART: Big", "")),
        ("Findings: Big heart. Comparison: None. Ribs intact.", ("Big heart. Ribs intact.", "")),
        ("Addendum: A rib is broken.\nImpression: Normal", ("", "Normal. Addendum: A rib is broken.")),
        ("No acute\nfindings", ("No acute findings", "")),
    ],
)
def test_sections_come_as_prose_on_one_line(report, expected):
    assert cut_sections(report) == expected
