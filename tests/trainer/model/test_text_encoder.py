"""The knowledge encoder's revision."""

from huggingface_hub import constants

import tiny
from kgrrg.trainer.model.text_encoder import TextEncoder


def test_a_hub_model_is_pinned_to_the_commit_that_was_loaded(tmp_path, monkeypatch):
    commit, cached = "ab" * 20, tmp_path / "models--someone--bert"
    snapshot = tiny.save_bert(cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [TextEncoder("someone/bert", given).revision for given in (None, "main", commit)] == [commit] * 3
    assert TextEncoder(str(snapshot), None).revision is None
