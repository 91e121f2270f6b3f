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
    """`data`, with each label unknown wherever it could have been known only one way.

    A column for consolidation says when there is an opacity, but never when there is none. A model that learnt
    from such labels would find one in every film. Likewise, only a study with every pathology known can be normal.
    """
    schema = data.schema

    def doubting(study: Study, names: set[str]) -> Study:
        return study if names <= study.unknown else replace(study, unknown=study.unknown | names)

    studies = tuple(s if schema.is_normal(s.unknown) else doubting(s, {NO_FINDING}) for s in data.studies)
    labels = label_matrix(replace(data, studies=studies).training, schema)
    flags = np.isnan(labels).any(axis=0) & ~((labels == 0).any(axis=0) & (labels == 1).any(axis=0))
    one_sided = set(compress(schema.names, flags))
    return replace(data, studies=tuple(doubting(study, one_sided) for study in studies))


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
