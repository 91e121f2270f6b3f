"""Which labels a data set can teach, and each image's targets."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kgrrg.trainer.data.study import DataSet, Study
from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.findings.schema import NO_FINDING, Schema

#: For each image, the schema's labels and then the data set's finer codes: each from 0 to 1, or NaN if unknown.
Targets = dict[Path, Tensor]


def label_matrix(studies: Sequence[Study], schema: Schema) -> Floats:
    """[studies, labels] of 1, 0, or NaN where a label is unknown."""
    return np.array([study.label_row(schema) for study in studies], np.float32).reshape(-1, len(schema))


def without_one_sided_labels(data: DataSet) -> DataSet:
    """`data`, with each label skipped unless it is present in one training study and absent in another.

    A set of pneumothoraces says when there is one, but never when there is none, and a model that learnt from it
    would find one in every film. Likewise, only a study with every pathology known can be normal.
    """
    schema = data.schema
    studies = tuple(
        study if schema.is_normal(study.unknown) else replace(study, unknown=study.unknown | {NO_FINDING})
        for study in data.studies
    )
    labels = label_matrix(replace(data, studies=studies).training, schema)
    one_sided = frozenset(compress(schema.names, ~((labels == 0).any(axis=0) & (labels == 1).any(axis=0))))
    return replace(data, studies=tuple(replace(study, skipped=one_sided) for study in studies))


def untaught(data: DataSet) -> list[str]:
    """The labels that no training study knows."""
    columns = np.isnan(label_matrix(data.training, data.schema)).T
    return list(compress(data.schema.names, map(np.all, columns)))


def image_targets(studies: Sequence[Study], schema: Schema, least_code_count: int) -> Targets:
    """Each image has its study's labels, and the codes that at least `least_code_count` studies have."""
    counts = Counter(code for study in studies for code in study.codes)
    codes = sorted(code for code, count in counts.items() if count >= least_code_count)
    targets: Targets = {}
    for study in studies:
        # Where a collection has codes, a normal study has one too.
        coded = [float(code in study.codes) if study.codes else math.nan for code in codes]
        targets |= dict.fromkeys(study.images, torch.tensor(study.label_row(schema) + coded))
    return targets
