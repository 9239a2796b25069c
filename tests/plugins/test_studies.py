"""Complete studies whose learner imports a sibling module."""

import shutil

import pytest

import infantsim
from infantsim import api
from support.plugin_files import write_files

LEARNER = """
from toy import ToyLearner

print("learner imported")

class Custom(ToyLearner):
    def effort(self):
        import helper
        return {"helper_value": helper.VALUE}
"""
SWEEP = ["infants=1", "ages_months=[0.1]", "sweep.learner.id=[v1/l.py:Custom, v2/l.py:Custom]"]


@pytest.fixture(autouse=True)
def learner_directories(workspace):
    toy_source = (workspace.directory / "toy.py").read_text("utf-8")
    for value in (1, 2):
        files = {"l.py": LEARNER, "toy.py": toy_source, "helper.py": f"VALUE = {value}"}
        write_files(workspace.directory / f"v{value}", files)


def test_sweep_and_edit_run_their_own_helper(workspace):
    assert workspace.run_study(*SWEEP).exposure["helper_value"].tolist() == [1, 2]
    write_files(workspace.directory, {"v1/helper.py": "VALUE = 3"})
    with pytest.raises(infantsim.InputError, match=r"learner\.id"):
        workspace.run_study(*SWEEP)
    assert workspace.run_study(*SWEEP, out="edited").exposure["helper_value"].tolist() == [3, 2]


def test_report_and_load_results_execute_no_code(workspace, tmp_path, capsys):
    workspace.run_study(*SWEEP)
    assert capsys.readouterr().out.count("learner imported") == 2
    directory = shutil.move(workspace.directory, tmp_path / "received")
    assert (
        len(api.report(directory / "out").scores)
        == len(infantsim.load_results(directory / "out").scores)
        == 2
    )
    assert "learner imported" not in capsys.readouterr().out
