"""The findings that a model predicts."""

LABELS = (
    "no_finding",
    "enlarged_cardiomediastinum",
    "cardiomegaly",
    "lung_lesion",
    "opacity",
    "edema",
    "consolidation",
    "pneumonia",
    "atelectasis",
    "pneumothorax",
    "effusion",
    "pleural_other",
    "fracture",
    "support_devices",
)
NO_FINDING = "no_finding"
#: The findings that the Indiana collection has enough of to score a model on.
MAIN_FINDINGS = ("cardiomegaly", "opacity", "atelectasis", "effusion", "edema")


def with_implied(findings: set[str]) -> frozenset[str]:
    """Add `opacity`, which includes consolidation and pneumonia."""
    return frozenset(findings | {"opacity"} if findings & {"consolidation", "pneumonia"} else findings)


def is_normal(findings: frozenset[str]) -> bool:
    """Whether `no_finding` holds. As in CheXpert, a device alone is no pathology."""
    return findings <= {"support_devices"}


def label_row(findings: frozenset[str]) -> list[bool]:
    """One flag for each of `LABELS`."""
    return [is_normal(findings) if name == NO_FINDING else name in findings for name in LABELS]
