"""The SDK's one class."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, get_args

from kgrrg_sdk.backends.choice import choose_device
from kgrrg_sdk.backends.interface import MAX_BEAM
from kgrrg_sdk.description import OperatingPoint
from kgrrg_sdk.errors import DeviceError, InputError, KgrrgError
from kgrrg_sdk.report import Outcome, Report, Status
from kgrrg_sdk.scheduling.parallel import parallel_map
from kgrrg_sdk.studies.files import StudyFiles, UnusableFile
from kgrrg_sdk.version import __version__

if TYPE_CHECKING:
    from kgrrg_sdk.imaging.reading import Source
    from kgrrg_sdk.pipeline import Pipeline

# Each may hold a full-size image, and past this Python's lock is the limit.
_MOST_WORKERS = 8


class Reporter:
    """Drafts chest X-ray reports. One instance serves many threads.

    Args:
        model: A bundle's folder. The default is the model in the package, which is for research only.
        device: "cpu", "cuda" or "tensorrt", or "auto" for the best that works. `device_reason` says why.
        threads: CPU threads for a study, or for `generate_all` as a whole. The default is one for each core.
        operating_point: "balanced" has the best F1. "sensitive" misses fewer of the assessed findings, and
            raises more false alarms.

    Raises:
        BundleError: The bundle is missing, damaged or from a newer release.
        DeviceError: The device that was asked for cannot be used, or failed its self-check.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        threads: int | None = None,
        operating_point: OperatingPoint = "balanced",
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and threads >= 1):
            raise ValueError("threads must be a whole number, at least 1")
        if operating_point not in get_args(OperatingPoint):
            raise ValueError(f"operating_point must be balanced or sensitive, not {operating_point!r}")
        self._operating_point, self._threads = operating_point, threads or os.cpu_count() or 1
        # Importing pydicom takes as long as loading the graphs, which leaves Python's lock free meanwhile.
        with ThreadPoolExecutor(1) as pool:
            imported = pool.submit(importlib.import_module, "kgrrg_sdk.pipeline")
            folder = None if model is None else Path(model)
            backend, bundle, self.device_reason = choose_device(folder, device, threads)
        #: The model's name, labels, thresholds, validation figures and licence.
        self.description = bundle.model
        self.bundle_hash = bundle.stored.hash
        self.device = backend.device
        self._pipeline: Pipeline | None = imported.result().Pipeline(backend, bundle, operating_point)

    @property
    def operating_point(self) -> OperatingPoint:
        """The thresholds in use."""
        return self._operating_point

    def generate(
        self, study: Source | Sequence[Source], *, beam: int | None = None, force: bool = False
    ) -> Report:
        """Draft one study.

        Args:
            study: One image, a list of a study's views in any order, or a folder that holds one study. An
                image is a path, a file's bytes, a pydicom `Dataset`, or a 2-D grey array with bone bright.
            beam: Hypotheses to keep, from 1 (greedy) to 10. The default is the model's.
            force: Draft from images that the gate objects to. The report then says so.

        Raises:
            InputError: The study is refused. The message names the file and the cause.
            DeviceError: The GPU failed. After a `DeviceMemoryError`, the call may be tried again.
        """
        return self._open_pipeline().run(study, self._checked_beam(beam), force)

    def attempt(self, images: Sequence[Source], *, beam: int | None = None, force: bool = False) -> Outcome:
        """Draft a list of one study's images. Unlike `generate`, it returns a refusal or a failure too."""
        if not isinstance(images, list | tuple):
            raise TypeError("attempt takes a list of a study's images")
        return self._attempt(self._open_pipeline(), images, None, self._checked_beam(beam), force)

    def generate_all(
        self,
        studies: Iterable[StudyFiles | UnusableFile],
        *,
        beam: int | None = None,
        force: bool = False,
        workers: int | None = None,
    ) -> Iterator[Outcome]:
        """Draft what `find_studies` found, in order. A study that fails never stops the rest.

        `workers` studies are drafted at once, a few ahead of the caller, with the results of one at a time.
        The default is one for each of the `threads`, up to 8.
        """
        beam, pipeline = self._checked_beam(beam), self._open_pipeline()
        if workers is not None and not (isinstance(workers, int) and workers >= 1):
            raise ValueError("workers must be a whole number, at least 1")
        workers = workers or min(self._threads, _MOST_WORKERS)
        if isinstance(studies, Sized):
            workers = max(1, min(workers, len(studies)))
        if 1 < self._threads <= workers:
            pipeline = pipeline.single_threaded()
        return parallel_map(partial(self._attempt_found, pipeline, beam=beam, force=force), studies, workers)

    def close(self) -> None:
        """Free the model. Calls that are under way finish; later ones raise `KgrrgError`."""
        self._pipeline = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _attempt_found(
        self, pipeline: Pipeline, study: StudyFiles | UnusableFile, beam: int, force: bool
    ) -> Outcome:
        self._open_pipeline()
        if isinstance(study, UnusableFile):
            return self._outcome(study.status, (study.path,), None, study.reason)
        if not isinstance(study, StudyFiles):
            raise TypeError("generate_all takes what find_studies returns")
        return self._attempt(pipeline, study.paths, study.study_uid, beam, force)

    def _attempt(
        self, pipeline: Pipeline, sources: Sequence[Source], study_uid: str | None, beam: int, force: bool
    ) -> Outcome:
        from kgrrg_sdk.studies.views import source_names  # loaded with the pipeline

        names = source_names(sources)
        try:
            report = pipeline.run(sources, beam, force)
        except InputError as error:
            return self._outcome("refused", names, study_uid, str(error))
        except DeviceError as error:
            return self._outcome("error", names, study_uid, f"{names[0]}: {error}")
        except Exception as error:  # Only the type is told, since the message could quote a header.
            return self._outcome(
                "error", names, study_uid, f"{names[0]}: drafting failed ({type(error).__name__})"
            )
        return self._outcome("ok", names, report.study_uid, None, report)

    def _outcome(
        self,
        status: Status,
        sources: tuple[str, ...],
        study_uid: str | None,
        reason: str | None,
        report: Report | None = None,
    ) -> Outcome:
        identity = (self.description.name, self.bundle_hash, __version__, self.device)
        return Outcome(status, sources, study_uid, reason, report, *identity)

    def _open_pipeline(self) -> Pipeline:
        if (pipeline := self._pipeline) is None:
            raise KgrrgError("this Reporter is closed")
        return pipeline

    def _checked_beam(self, beam: int | None) -> int:
        if beam is None:
            return self.description.decoding.beam
        if not isinstance(beam, int) or not 1 <= beam <= MAX_BEAM:
            raise ValueError(f"beam must be a whole number from 1 to {MAX_BEAM}")
        return beam
