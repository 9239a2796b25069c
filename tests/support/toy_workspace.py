"""A directory with `toy.py` and a scenario that uses it, for tests that run complete studies."""

import shutil
from pathlib import Path

import infantsim

BASE_SCENARIO = """
infants = 2
ages_months = [0, 0.5, 1]
probes = ["toy.py:Strength"]

[environment]
id = "toy.py:ToyEnv"

[learner]
id = "toy.py:ToyLearner"
"""


class ToyWorkspace:
    """The `out` parameters name an output directory inside the workspace, as in `infantsim.run`."""

    def __init__(self, directory):
        self.directory = directory
        self.scenario_path = directory / "toy.toml"
        self.event_log_path = directory / "events.txt"
        directory.mkdir()
        for name in ("toy.py", "toy_cohort.py", "toy_probing.py"):
            shutil.copy(Path(__file__).with_name(name), directory)
        self.write_scenario()

    def write_scenario(self, suffix=""):
        self.scenario_path.write_text(BASE_SCENARIO + suffix, "utf-8")
        return self.scenario_path

    def run_study(self, *overrides, out="out"):
        output_directory = self.directory / out
        return infantsim.run(
            self.scenario_path, output_directory, overrides=overrides, workers=1, progress=False
        )

    def read_events(self, kind):
        """Return the fields of every logged event of one kind."""
        lines = self.event_log_path.read_text().splitlines() if self.event_log_path.exists() else []
        return [line.split()[1:] for line in lines if line.startswith(kind)]

    def clear_events(self):
        self.event_log_path.unlink(missing_ok=True)

    def read_tables(self, out="out"):
        return {path.name: path.read_bytes() for path in (self.directory / out).glob("*.csv")}

    def read_files(self, out="out"):
        paths = (self.directory / out).rglob("[!.]*")
        return {path: path.read_bytes() for path in paths if path.is_file()}
