import pytest

from kgrrg_sdk.bundle.atomic import replacing


def make(path, kind, text):
    if kind == "folder":
        path.mkdir()
        path /= "file"
    path.write_text(text)


def content(path):
    return (path / "file" if path.is_dir() else path).read_text()


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_the_target_is_the_old_one_or_the_new_one_and_nothing_is_left_over(tmp_path, kind):
    make(target := tmp_path / "target", kind, "old")

    def write(interrupted):
        with replacing(target) as partial:
            make(partial, kind, "new")
            assert content(target) == "old"
            if interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(interrupted=True)
    assert (content(target), list(tmp_path.iterdir())) == ("old", [target])
    write(interrupted=False)
    assert (content(target), list(tmp_path.iterdir())) == ("new", [target])


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_sole_writer_clears_what_a_killed_one_left(tmp_path, kind):
    make(tmp_path / ".target.partial", kind, "half")
    with replacing(tmp_path / "target", sole_writer=True) as partial:
        make(partial, kind, "whole")
    assert [content(path) for path in tmp_path.iterdir()] == ["whole"]
