"""Findings in the terminologies that DICOM and FHIR share."""

from kgrrg_sdk.findings.schema import Concept, Definition

#: For labels that no standard concept matches.
OWN_SCHEME = "99KGRRG"

CHEST_X_RAY = Concept("30745-4", "LN", "XR Chest Views")
PRESENT = Concept("52101004", "SCT", "Present")
NOT_DETECTED = Concept("260415000", "SCT", "Not detected")
CERTAINTY = Concept("111012", "DCM", "Certainty of Finding")


def concept_of(finding: Definition) -> Concept:
    """The finding's preferred code, or else one made from its name."""
    return next(iter(finding.codes), None) or Concept(finding.name, OWN_SCHEME, finding.words.capitalize())
