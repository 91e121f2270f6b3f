"""What a bundle's image networks hand to its writer, so that writing can be studied by itself."""

from collections.abc import Sequence
from unittest import mock

from kgrrg.trainer.data.study import Study
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.pipeline import Pipeline, Request
from kgrrg_sdk.runtime.cpu import CpuBackend
from kgrrg_sdk.writing.writers import Brief, DecoderWriter


def briefs_of(bundle: Bundle, studies: Sequence[Study]) -> list[Brief]:
    pipeline = Pipeline(CpuBackend(bundle, 1), bundle)
    with mock.patch.object(DecoderWriter, "write", return_value=[RuntimeError("not written")]) as write:
        for study in studies:
            pipeline.run([Request(study.images, None, True)])
    briefs = [call.args[0][0] for call in write.call_args_list]
    assert len(briefs) == len(studies), "a study could not be read"
    return briefs
