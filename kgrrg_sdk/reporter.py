"""The SDK's one class: arguments, threads and batches. `pipeline.py` has the path of a draft."""

from __future__ import annotations

import copy
import importlib
import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self, cast, get_args

from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
from kgrrg_sdk.errors import (
    DeviceLostError,
    FindingsError,
    InputError,
    KgrrgError,
    NotASourceError,
    SettingsError,
)
from kgrrg_sdk.given import assessment_from
from kgrrg_sdk.notice import Notice
from kgrrg_sdk.perception.vendor import Classifier, name_of
from kgrrg_sdk.report import LONGEST_TEXT, NO_MODEL, Findings, OperatingPoint, Outcome, Report, Status, Style
from kgrrg_sdk.runtime.batcher import Batcher
from kgrrg_sdk.runtime.choice import choose_device
from kgrrg_sdk.runtime.interface import MAX_BEAM, Backend
from kgrrg_sdk.runtime.parallel import batches_of, even_sizes, parallel_map, usable_cores, worker_count
from kgrrg_sdk.schema import NO_FINDING, STANDARD
from kgrrg_sdk.settings import SHORT_TEXT, Codes, SiteChoices
from kgrrg_sdk.studies.files import StudyFiles, UnusableFile
from kgrrg_sdk.template import Template
from kgrrg_sdk.text.labeller import mention_test
from kgrrg_sdk.version import __version__
from kgrrg_sdk.writing.site_template import checked_template

if TYPE_CHECKING:
    from kgrrg_sdk.imaging.sources import Source
    from kgrrg_sdk.pipeline import Pipeline, Request
    from kgrrg_sdk.studies.images import Study


class Reporter:
    """Drafts chest X-ray reports. One instance serves many threads.

    Args:
        model: A bundle's folder. The default is the model in the package, which is for research only. With "none" no
            weights are loaded, and the findings must come from a `classifier` or with each study.
        device: "cpu", "openvino", "cuda" or "tensorrt"; or "auto" for a GPU that works, and else "cpu".
            `device_reason` says why.
        threads: CPU threads for one `generate`, or for `generate_all` or all calls of `attempt` together. The
            default is one for each core.
        operating_point: "balanced" has the best F1. "sensitive" misses fewer of the assessed findings, and
            raises more false alarms.
        style: "plain" says only what was assessed. "free" is a radiologist's usual prose, which also denies what
            the model never looked at.
        template: A site's headings, order and normal sentences, or a TOML file of them.
        critical: The findings that give a study the priority "critical", in place of the model's own choice.
        codes: A site's code for each finding named, or a TOML file of them.
        expect_hash: Refuse any bundle but the one with this hash. Its first 12 digits are enough.
        classifier: Gives each study's findings, in place of the bundle. It is called with a list of `ViewImage`.
        findings_by: What reports call the maker of findings that are not the bundle's.

    Raises:
        BundleError: The bundle is missing, damaged, from a newer release, or not the one expected.
        SettingsError: The template, the critical findings or the codes do not suit the model.
        DeviceError: The device that was asked for cannot be used, or failed its self-check.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        threads: int | None = None,
        operating_point: OperatingPoint = "balanced",
        style: Style = "plain",
        template: Template | str | os.PathLike[str] | None = None,
        critical: Collection[str] | None = None,
        codes: Codes | None = None,
        expect_hash: str | None = None,
        classifier: Classifier | None = None,
        findings_by: str | None = None,
    ) -> None:
        _check_count("threads", threads)
        if operating_point not in get_args(OperatingPoint):
            raise ValueError(f"operating_point must be balanced or sensitive, not {operating_point!r}")
        if not (classifier is None or callable(classifier)):
            raise TypeError("classifier takes a function, from a study's views to its findings")
        self._operating_point, self._style = operating_point, style
        self.classifier, self._threads = classifier, int(threads or usable_cores())
        self.findings_by = _checked_name(findings_by or (classifier and name_of(classifier)))
        # Importing pydicom takes as long as loading the graphs, which leaves Python's lock free meanwhile.
        if model != NO_MODEL:  # This needs the lock, so it goes first.
            importlib.import_module("kgrrg_sdk.runtime.cpu")
        with ThreadPoolExecutor(1) as pool:
            imported = pool.submit(_imported_pipeline)
            backend, bundle, self.device_reason = _opened(
                model, device, threads and int(threads), expect_hash
            )
        #: The model's name, labels, thresholds, validation figures and licence. None without a model.
        self.description = bundle.model if bundle else None
        self.model, self.bundle_hash = (bundle.model.name, bundle.stored.hash) if bundle else (NO_MODEL, "")
        self.device = backend.device if backend else "cpu"
        #: Once it is set, no draft will succeed in this process.
        self.fault: DeviceLostError | None = None
        schema, is_own = bundle.model.findings.schema if bundle else STANDARD, bundle and not classifier
        assessed = (
            [own.name for own in bundle.model.findings.labels if own.assessed]
            if bundle and is_own
            else schema.names
        )
        choices = SiteChoices.checked(critical, codes, schema, assessed)
        #: The findings, with the site's codes and choice of critical ones.
        self.schema = choices.applied_to(schema)
        given = Template.load(template) if isinstance(template, str | os.PathLike) else template or Template()
        self.template = checked_template(given, schema, assessed, is_open=not is_own)
        if bundle and not self.template.phrases:  # which may be in another language
            self.template = replace(bundle.wording, sections=self.template.sections)
        self._check_style(style, is_own=bool(is_own))
        setup = imported.result().Setup(operating_point, self.template, choices, classifier, self.findings_by)
        self._pipeline: Pipeline | None = imported.result().Pipeline(
            backend, bundle, setup, threads=self._threads
        )
        self._workers, self._batch_size = worker_count(self._threads), backend.batch_size if backend else 1
        self._batcher: Batcher[Request, Outcome] = Batcher(self._workers, self._batch_size)

    @property
    def operating_point(self) -> OperatingPoint:
        """The thresholds in use."""
        return self._operating_point

    @property
    def style(self) -> Style:
        """That of a draft for which none is given."""
        return self._style

    @property
    def capacity(self) -> int:
        """How many calls of `attempt` at once fill every worker's batch. A service needs no more threads."""
        return self._workers * self._batch_size

    def generate(
        self,
        study: Study,
        *,
        beam: int | None = None,
        force: bool = False,
        style: Style | None = None,
        indication: str | None = None,
        technique: str | None = None,
        findings: Findings | None = None,
        findings_by: str | None = None,
    ) -> Report:
        """Draft one study.

        Args:
            study: One image, a list of a study's views in any order, or a folder that holds one study. An
                image is a path, a file's bytes, a binary file object, a pydicom `Dataset`, a PIL image, or a
                grey array with bone bright: H×W, H×W×1 or H×W×3.
            beam: Hypotheses to keep, from 1 (greedy) to 10. The default is 1, or in the free style the model's.
            force: Draft from images that the gate objects to. The report then says so.
            style: In place of the `Reporter`'s.
            indication: Why the study was asked for, in place of what its header says. It is shown, and not read.
            technique: Likewise.
            findings: Write the report from these, and not from the bundle's. Each needs a `name` and a `call`.
            findings_by: Whose they are.

        Raises:
            FindingsError: The `findings` are wrong, or there are none and no model.
            ClassifierError: The `classifier` failed.
            InputError: The study is refused. The message names the file and the cause.
            DeviceError: The GPU or OpenVINO failed. After a `DeviceMemoryError`, the call may be tried again.
        """
        request = self._request(study, beam, force, style, indication, technique, findings, findings_by)
        results = self._run(self._open_pipeline(), [request])
        if isinstance(results[0], Report):
            return results[0]
        raise cast(Exception, results.pop())  # so that its traceback and this frame do not hold each other

    def attempt(
        self,
        images: Sequence[Source] | StudyFiles | UnusableFile,
        *,
        beam: int | None = None,
        force: bool = False,
        style: Style | None = None,
        indication: str | None = None,
        technique: str | None = None,
        findings: Findings | None = None,
        findings_by: str | None = None,
    ) -> Outcome:
        """Draft a list of one study's images, or an item of `find_studies`, and return a refusal or a failure.

        Calls from many threads share out the cores, and those that have to wait are drafted as one batch.
        """
        if not isinstance(images, list | tuple | StudyFiles | UnusableFile):
            raise TypeError("attempt takes a list of a study's images")
        pipeline = self._open_pipeline()
        if isinstance(images, UnusableFile):
            return self._outcomes(pipeline, [images])[0]

        def draft(requests: Sequence[Request], alone: bool) -> list[Outcome]:
            return self._outcomes(self._share_of(pipeline, 1 if alone else self._workers), requests)

        request = self._request(images, beam, force, style, indication, technique, findings, findings_by)
        return self._batcher.call(draft, request)

    def generate_all(
        self,
        studies: Iterable[Study | UnusableFile],
        *,
        beam: int | None = None,
        force: bool = False,
        workers: int | None = None,
        batch_size: int | None = None,
        style: Style | None = None,
        indication: str | None = None,
        technique: str | None = None,
    ) -> Iterator[Outcome]:
        """Draft many studies, and yield their outcomes in order. A study that fails never stops the rest.

        Args:
            studies: Each is what `generate` takes, or what `find_studies` found. They are taken at most two
                batches for each worker ahead of the caller. What is in memory is copied as it is taken, so a
                generator may close or reuse it.
            beam: As for `generate`.
            force: As for `generate`.
            workers: Batches that are drafted at once. The default is one for each of the `threads`, up to 8.
            batch_size: The most studies in a batch. The default suits the device.
            style: As for `generate`.
            indication: As for `generate`, for every study.
            technique: Likewise.
        """
        from kgrrg_sdk.studies.images import detached_study, is_one_study  # loaded with the pipeline

        pipeline, usual = self._open_pipeline(), self._request((), beam, force, style, indication, technique)
        _check_count("workers", workers)
        _check_count("batch_size", batch_size)
        if is_one_study(studies):
            raise TypeError("generate_all takes many studies, such as a list, or what find_studies returns")
        workers, size = int(workers or self._workers), int(batch_size or self._batch_size)
        sizes: list[int] = []
        if isinstance(studies, Sized) and len(studies):
            sizes = [] if batch_size else even_sizes(len(studies), size, workers)
            workers = min(workers, len(sizes) or math.ceil(len(studies) / size))
        requests = (
            study if isinstance(study, UnusableFile) else usual._replace(study=detached_study(study))
            for study in studies
        )
        draft = partial(self._outcomes_while_open, self._share_of(pipeline, workers))
        return _flattened(parallel_map(draft, batches_of(requests, size, sizes), workers))

    def close(self) -> None:
        """Free the model. Calls that are under way finish; later ones raise `KgrrgError`."""
        self._pipeline = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(
        self,
        study: Study,
        beam: int | None,
        force: bool,
        style: Style | None,
        indication: str | None,
        technique: str | None,
        findings: Findings | None = None,
        findings_by: str | None = None,
    ) -> Request:
        from kgrrg_sdk.pipeline import Request

        if not all(
            note is None or (isinstance(note, str) and len(note) <= LONGEST_TEXT)
            for note in (indication, technique)
        ):
            raise ValueError(
                f"the indication and the technique are text of up to {LONGEST_TEXT:,} characters"
            )
        if beam is not None and not (isinstance(beam, int) and 1 <= beam <= MAX_BEAM):
            raise ValueError(f"beam must be a whole number from 1 to {MAX_BEAM}")
        if findings is None and not (self.description or self.classifier):
            raise FindingsError("no model is loaded, so give the study's findings, or a classifier")
        self._check_style(style or self.style, is_own=findings is None and not self.classifier)
        whose = _checked_name(
            findings_by or ("" if self.classifier else self.findings_by) or self.template.phrase("caller")
        )
        given = None if findings is None else assessment_from(findings, self.schema, whose)
        return Request(study, beam, force, style or self.style, indication, technique, given)

    @staticmethod
    def _check_style(style: Style, is_own: bool) -> None:
        if style not in get_args(Style):
            raise ValueError(f"style must be plain or free, not {style!r}")
        if style == "free" and not is_own:
            raise FindingsError("the free style denies by habit, so it is only for the bundle's own findings")

    def _run(self, pipeline: Pipeline, requests: Sequence[Request]) -> list[Report | Exception]:
        results = pipeline.run(requests)
        for result in results:
            if isinstance(result, DeviceLostError):
                self.fault = self.fault or copy.copy(result)
        return results

    def _share_of(self, pipeline: Pipeline, workers: int) -> Pipeline:
        return (
            pipeline
            if min(workers, self._threads) == 1
            else pipeline.with_threads(max(1, self._threads // workers))
        )

    def _outcomes_while_open(
        self, pipeline: Pipeline, batch: Sequence[Request | UnusableFile]
    ) -> list[Outcome]:
        self._open_pipeline()
        return self._outcomes(pipeline, batch)

    def _outcomes(self, pipeline: Pipeline, batch: Sequence[Request | UnusableFile]) -> list[Outcome]:
        results = iter(self._run(pipeline, [item for item in batch if not isinstance(item, UnusableFile)]))
        return [
            self._outcome(item.status, (item.path,), None, Notice(item.reason_code, item.reason))
            if isinstance(item, UnusableFile)
            else self._outcome_of(item.study, next(results))
            for item in batch
        ]

    def _outcome_of(self, study: Study, result: Report | Exception) -> Outcome:
        from kgrrg_sdk.studies.images import source_names

        if isinstance(result, Report):
            return self._outcome("ok", result.sources, result.study_uid, None, result)
        names, study_uid = source_names(study), study.study_uid if isinstance(study, StudyFiles) else None
        if isinstance(result, InputError | FindingsError | NotASourceError):
            code = result.code if isinstance(result, KgrrgError) else "not_an_image"
            return self._outcome("refused", names, study_uid, Notice(code, str(result)))
        # Of any other fault only the type is told, since the message could quote a header.
        cause = Notice("error", f"drafting failed ({type(result).__name__})")
        if isinstance(result, KgrrgError):
            cause = Notice(result.code, str(result))
        return self._outcome("error", names, study_uid, cause.about(names[0]))

    def _outcome(
        self,
        status: Status,
        sources: tuple[str, ...],
        study_uid: str | None,
        reason: Notice | None,
        report: Report | None = None,
    ) -> Outcome:
        identity = (self.model, self.bundle_hash, __version__, self.device)
        message, code = (reason.message, reason.code) if reason else (None, None)
        return Outcome(status, sources, study_uid, message, report, *identity, code)

    def _open_pipeline(self) -> Pipeline:
        if (pipeline := self._pipeline) is None:
            raise KgrrgError("this Reporter is closed")
        return pipeline


def _imported_pipeline() -> ModuleType:
    pipeline = importlib.import_module("kgrrg_sdk.pipeline")
    mention_test(NO_FINDING, STANDARD)  # which compiles the patterns that a first draft would wait for
    return pipeline


def _opened(
    model: str | os.PathLike[str] | None, device: str, threads: int | None, expect_hash: str | None
) -> tuple[Backend | None, Bundle | None, str]:
    if model == NO_MODEL:
        if expect_hash is not None or device not in ("auto", "cpu"):
            raise SettingsError("without a model there is no hash to expect, and no device to choose")
        return None, None, "no model is loaded"
    choice = choose_device(None if model is None else Path(model), device, threads)
    if expect_hash is not None:
        # On a GPU the packaged model runs from another bundle, which its own hash stands for.
        packaged = Bundle(DEFAULT_BUNDLE) if model is None else choice.bundle
        (packaged if packaged.stored.hash.startswith(expect_hash.lower()) else choice.bundle).expect(
            expect_hash
        )
    return choice


def _checked_name(name: str | None) -> str:
    if name and not (isinstance(name, str) and SHORT_TEXT.fullmatch(name)):
        raise FindingsError("findings_by must be one line of up to 64 characters, without a backslash")
    return name or ""


def _check_count(name: str, count: int | None) -> None:
    if count is not None and not (isinstance(count, Integral) and count >= 1):
        raise ValueError(f"{name} must be a whole number, at least 1")


def _flattened(batches: Iterable[list[Outcome]]) -> Iterator[Outcome]:
    """A generator, which a caller can close to stop the workers."""
    for batch in batches:
        yield from batch
