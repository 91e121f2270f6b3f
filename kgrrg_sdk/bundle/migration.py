"""Bring what an earlier release stored up to today's form, in memory. The files stay as they are."""

from typing import Any

import msgspec

from kgrrg_sdk.findings.schema import STANDARD


def upgrade_description(description: dict[str, Any], version: int) -> None:
    """Change, in place, the model's description from a bundle or a checkpoint of format `version`."""
    if version < 2:  # Every model had the standard findings, and stored only their names.
        for label in description["findings"]["labels"]:
            label.update(msgspec.to_builtins(STANDARD[label["name"]]))
