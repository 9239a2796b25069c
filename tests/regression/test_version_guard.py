"""The pin of a built-in component can change only together with its version."""

import subprocess
from types import SimpleNamespace

import pytest

from support.pinning import assert_component_pinned


@pytest.fixture
def check_pin(tmp_path, monkeypatch):
    """A function that checks an output against a committed pin of `version=2` and `output=0.594`."""

    def check_output(mode, version, output):
        monkeypatch.setenv("INFANTSIM_PINS", mode)
        component = SimpleNamespace(kind="learner", name="stub", version=version)
        try:
            assert_component_pinned(component, "default", output, pin_directory=tmp_path)
        except pytest.skip.Exception:
            return "recorded"
        return "matched"

    assert check_output("update", 2, 0.594) == "recorded"
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Record"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return check_output


@pytest.mark.parametrize("mode", ["", "update"])
def test_changed_output_fails_at_same_version(check_pin, mode):
    with pytest.raises(AssertionError, match="Increase its version"):
        check_pin(mode, 2, 0.544)
    assert check_pin(mode, 2, 0.594) == "matched"


def test_deleted_pin_or_lower_version_is_not_recorded(check_pin, tmp_path):
    (tmp_path / "learners" / "stub-default.json").unlink()
    for version in (1, 2):
        with pytest.raises(AssertionError):
            check_pin("update", version, 0.544)


def test_higher_version_must_be_recorded(check_pin):
    with pytest.raises(AssertionError, match="INFANTSIM_PINS=update"):
        check_pin("", 3, 0.594)
    assert [check_pin(mode, 3, 0.544) for mode in ("update", "")] == ["recorded", "matched"]
