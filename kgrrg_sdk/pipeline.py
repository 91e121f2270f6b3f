"""From a study's sources to its report, on one backend."""

from collections.abc import Sequence
from typing import cast

from kgrrg_sdk.backends.interface import Backend
from kgrrg_sdk.bundle import Bundle
from kgrrg_sdk.description import OperatingPoint
from kgrrg_sdk.drafting import Drafter
from kgrrg_sdk.errors import StudyError, UnreadableImageError
from kgrrg_sdk.imaging.reading import Source, is_list_of_sources
from kgrrg_sdk.report import Report
from kgrrg_sdk.scheduling.stopwatch import Stopwatch
from kgrrg_sdk.studies.discovery import find_studies, is_collection
from kgrrg_sdk.studies.files import StudyFiles, UnusableFile
from kgrrg_sdk.studies.views import ViewSelector, source_names
from kgrrg_sdk.version import __version__


class Pipeline:
    """The work behind `Reporter.generate`."""

    def __init__(self, backend: Backend, bundle: Bundle, operating_point: OperatingPoint) -> None:
        self._backend, self._bundle, self._operating_point = backend, bundle, operating_point
        self._selector = ViewSelector(backend, bundle.model, bundle.prototypes)
        self._drafter = Drafter(backend, bundle.model, bundle.knowledge, bundle.guesses)

    def single_threaded(self) -> "Pipeline":
        """See `Backend`."""
        return Pipeline(self._backend.single_threaded(), self._bundle, self._operating_point)

    def run(self, study: Source | Sequence[Source], beam: int, force: bool) -> Report:
        """See `Reporter.generate`."""
        stopwatch = Stopwatch()
        sources = _sources_of(study)
        selection = self._selector.select(sources, force, stopwatch)
        drafted = self._drafter.draft(
            selection.frontal, selection.features, beam, stopwatch, self._operating_point
        )
        return Report(
            text=drafted.text,
            sentences=drafted.sentences,
            findings=drafted.findings,
            operating_point=self._operating_point,
            evidence=drafted.evidence,
            warnings=selection.warnings + drafted.warnings,
            sources=source_names(sources),
            views=selection.views,
            study_uid=selection.study_uid,
            gate_overridden=selection.gate_overridden,
            model=self._bundle.model.name,
            bundle_hash=self._bundle.stored.hash,
            sdk_version=__version__,
            licence=self._bundle.model.licence,
            device=self._backend.device,
            timings_ms=stopwatch.milliseconds(),
            schema=self._bundle.model.findings.schema,
        )


def _sources_of(study: Source | Sequence[Source]) -> Sequence[Source]:
    if is_list_of_sources(study):
        return study
    if not is_collection(study):
        return [cast(Source, study)]
    found = find_studies([study])
    if refused := [
        item.reason for item in found if isinstance(item, UnusableFile) and item.status == "refused"
    ]:
        raise UnreadableImageError("; ".join(refused))
    studies = [item for item in found if isinstance(item, StudyFiles)]
    if len(studies) != 1:
        raise StudyError(
            f"{study}: holds {len(studies)} studies; `find_studies` and `generate_all` take many"
        )
    return studies[0].paths
