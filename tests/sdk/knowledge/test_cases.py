"""Evidence for each finding, and what a site's indexed labels do to a call."""

import numpy as np
import pytest

from calls import seeing
from commands import succeed
from kgrrg_sdk import Reporter, label_report
from kgrrg_sdk.formats import to_html
from kgrrg_sdk.knowledge.cases import Cases, CaseSearch
from phantoms import save_png


def test_evidence_is_of_the_finding_that_it_goes_with(reporter, chest):
    with seeing("effusion", "cardiomegaly"):
        report = reporter.generate(chest)
    evidence = {finding.name: finding.evidence for finding in report.findings if finding.evidence}
    assert evidence.keys() == {"effusion", "cardiomegaly"}
    for own in evidence.values():
        similarities = [case.similarity for case in own.cases]
        assert (len(own.cases), similarities) == (3, sorted(similarities, reverse=True))
        assert 5 <= own.nearest_with_finding <= own.nearest == 10
    assert evidence["effusion"].triplets
    for source, _, target in evidence["effusion"].triplets:
        assert "effusion" in label_report(f"{source}. {target}.")
    with seeing():
        assert reporter.generate(chest).evidence.triplets == ()


@pytest.mark.parametrize(("share", "sign"), [(0.8, 1), (0.2, 0), (0.02, -1)])
def test_similar_cases_move_a_probability_only_where_the_model_was_wrong(share, sign):
    labels = (np.arange(200) < 200 * share)[:, None].astype(np.float32)
    places = np.full((200, 1, 2), 0.5)
    search = CaseSearch(
        Cases.of(list(map(str, range(200))), np.full((200, 1), 0.2), places, labels, added=True)
    )
    near, far = (search.correction(0, [], np.array([logit]), places[0]) for logit in (-1.39, 6.0))
    assert (np.sign(round(near, 1)), round(far, 2)) == (sign, 0)


def test_indexed_labels_change_calls_and_are_shown_until_they_are_removed(reporter, chest, tmp_path):
    rows = [f"site-{n},{save_png(tmp_path / f'{n}.png', chest[n:]).name},1,{n % 2}" for n in range(12)]
    (table := tmp_path / "site.csv").write_text("\n".join(["study,image,cardiomegaly,effusion", *rows]))
    succeed("index", table, "--output", tmp_path / "bundle", "--with-thumbnails")
    before, after = reporter.generate(chest), Reporter(tmp_path / "bundle", "cpu").generate(chest)
    old, new = (next(f for f in report.findings if f.name == "cardiomegaly") for report in (before, after))
    assert new.probability > 2 * old.probability
    case = next(case for f in after.findings if f.evidence for case in f.evidence.cases if case.thumbnail)
    assert (case.id[:5], case.thumbnail in to_html(after, chest)) == ("site-", True)
    succeed("index", table, "--remove", "--output", tmp_path / "bundle")
    assert Reporter(tmp_path / "bundle", "cpu").generate(chest).findings == before.findings
    assert not any(b"site-" in path.read_bytes() for path in (tmp_path / "bundle").glob("*.json"))
