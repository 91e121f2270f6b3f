"""Bring what an earlier release stored up to today's form, in memory. The files stay as they are."""

import math
import zlib
from statistics import NormalDist
from typing import Any

import msgspec

from kgrrg_sdk.schema import STANDARD

_SENSITIVE_AIM = 0.85  # the share of positives above a sensitive threshold
_ESTIMATE_AIM = 0.95  # more than a measured rule-out threshold keeps, since this one is not measured
_SENSITIVITIES = 0.1, 0.8  # outside these, two thresholds say too little of how the positives spread
# The CRC of the standard patterns that have changed since format 3. A site's own patterns are kept.
_FORMER_PATTERNS = {"lung_lesion": 1874880428}
_GRAPHS = {"inspector": "orientation", "surveyor": "segmenter", "close_up": "high_res"}
_FILES = {f"{old}.onnx": f"{new}.onnx" for old, new in _GRAPHS.items()} | {"guesses.npz": "ngrams.npz"}
#: Today's name for each array of an earlier self-check. A bundle that is indexed or calibrated keeps that file.
SELF_CHECK_ARRAYS = {
    **{name: f"vision.{name}" for name in ("visual_tokens", "logits", "embedding", "maps")},
    "inspection": "orientation.probabilities",
    "query": "retriever.probabilities",
    "organs": "segmenter.organs",
    "traits": "segmenter.traits",
    "close_up_logits": "high_res.logits",
    "close_up_maps": "high_res.maps",
}


def upgrade_manifest(manifest: dict[str, Any], version: int) -> dict[str, str]:
    """See `FolderFormat.upgrade`."""
    upgrade_description(manifest["model"], version)
    if version >= 4:
        return {}
    manifest["high_res_shares"] = manifest.pop("close_up_shares", ())
    manifest["graphs"] = {_GRAPHS.get(name, name): graph for name, graph in manifest["graphs"].items()}
    for graph in manifest["graphs"].values():
        if "pixels" in graph["inputs"]:
            graph["image"] = {"size": manifest["model"]["image_size"]}
    return _FILES


def upgrade_description(description: dict[str, Any], version: int) -> None:
    """Change, in place, the model's description from a bundle or a checkpoint of format `version`."""
    if version < 4:
        description["segmenter"] = description.pop("survey", None)
        for label in description["findings"]["labels"]:
            label["severities"] = (
                STANDARD[label["name"]].severities if label["name"] in STANDARD.names else ()
            )
            stored = zlib.crc32("|".join(label.get("patterns", ())).encode())
            if stored == _FORMER_PATTERNS.get(label["name"]):
                label["patterns"] = STANDARD[label["name"]].patterns
    for label in description["findings"]["labels"] if version < 3 else ():
        if version < 2:  # Every model had the standard findings, and stored only their names.
            label.update(msgspec.to_builtins(STANDARD[label["name"]]))
        if label["name"] in STANDARD.names:
            label.update(section=STANDARD[label["name"]].section, critical=STANDARD[label["name"]].critical)
        label["rule_out"] = _estimated_rule_out(label)


def _estimated_rule_out(label: dict[str, Any]) -> float | None:
    """From the two thresholds' sensitivities, as if the positives' log-odds were normal. Never for the critical."""
    found = label["sensitivity"] or 0
    if not label["assessed"] or label.get("critical") or not _SENSITIVITIES[0] <= found <= _SENSITIVITIES[1]:
        return None
    usual, sensitive = (math.log(p / (1 - p)) for p in (label["threshold"], label["sensitive_threshold"]))
    at_usual, at_sensitive, wanted = map(NormalDist().inv_cdf, (found, _SENSITIVE_AIM, _ESTIMATE_AIM))
    logit = sensitive - (usual - sensitive) * (wanted - at_sensitive) / (at_sensitive - at_usual)
    return round(1 / (1 + math.exp(-logit)), 4)
