import shutil

import pytest

from infantsim.io.cache_usage import prune_cache
from infantsim.plugins.trust import UntrustedCodeError, require_trusted_code
from support.plugin_files import LEARNER, load_learner, write_files

LOCATIONS = ["received/learner.py", "received.learner"]


@pytest.fixture
def code_directory(tmp_path, monkeypatch):
    """Code that prints when it is executed, for a user who has run nothing."""
    monkeypatch.setenv("INFANTSIM_STATE", str(tmp_path / "state"))
    monkeypatch.syspath_prepend(tmp_path / "code")
    imports = (
        "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parent / 'lib')); print('learner')"
    )
    files = {
        "received/__init__.py": "print('package')",
        "received/learner.py": LEARNER.format(
            imports=f"{imports}; import extra", body="from .lazy import VALUE"
        ),
        "received/lazy.py": "VALUE = 1",
        "received/lib/extra.py": "",
    }
    write_files(tmp_path / "code", files)
    return tmp_path / "code"


@pytest.mark.parametrize("location", LOCATIONS)
def test_new_code_is_rejected_before_execution(code_directory, capsys, location):
    for _ in range(2):
        with require_trusted_code(), pytest.raises(UntrustedCodeError, match=r"learner\.py.*--trust-code"):
            load_learner(location, code_directory)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("edited_file", ["learner.py", "lazy.py", "lib/extra.py"])
def test_edit_to_any_imported_file_needs_new_trust(code_directory, capsys, location, edited_file):
    load_learner(location, code_directory)
    with (code_directory / "received" / edited_file).open("a") as file:
        file.write("\nprint('edited')")
    with require_trusted_code(), pytest.raises(UntrustedCodeError):
        load_learner(location, code_directory)
    assert "edited" not in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"trust_code": True}, {"user_ids": ["received/learner.py:Custom"]}])
def test_trust_is_per_user_by_content_and_survives_pruning(
    code_directory, tmp_path, empty_cache, monkeypatch, options
):
    with require_trusted_code(**options):
        load_learner(LOCATIONS[0], code_directory)
    prune_cache(0)
    copy_directory = shutil.copytree(code_directory, tmp_path / "copy")
    with require_trusted_code():
        assert load_learner(LOCATIONS[0], copy_directory).load_class().get_value() == 1
        monkeypatch.setenv("INFANTSIM_STATE", str(tmp_path / "another user"))
        with pytest.raises(UntrustedCodeError):
            load_learner(LOCATIONS[0], copy_directory)


def test_standard_library_module_is_not_imported(code_directory, capsys):
    with require_trusted_code(), pytest.raises(UntrustedCodeError):
        load_learner("this", code_directory)
    assert capsys.readouterr().out == ""
