"""Records a study of `custom_components.py` with the installed release, as `custom/<version>.tar.xz`."""

import shutil
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import infantsim

SCENARIO = """\
infants = 1
ages_months = [0, 0.1]
probes = ["custom_components.py:Logits"]
environment.id = "custom_components.py:VectorEnv"
learner.id = "custom_components.py:LinearLearner"
"""
EXTENSION_OVERRIDES = ["ages_months=[0, 0.1, 0.2]", "infants=2"]


def record_study(directory):
    shutil.copy(Path(__file__).with_name("custom_components.py"), directory)
    (directory / "study.toml").write_text(SCENARIO, "utf-8")
    infantsim.run(directory / "study.toml", directory / "study", workers=1)
    shutil.copytree(directory / "study", directory / "extended")
    infantsim.run(directory / "study.toml", directory / "extended", overrides=EXTENSION_OVERRIDES, workers=1)
    for name in ("study/figures", "study/comparisons", "extended/figures", "extended/lives", "__pycache__"):
        shutil.rmtree(directory / name, ignore_errors=True)
    for path in directory.glob("*/report.html"):
        path.unlink()
    for path in directory.glob("*/study.json"):
        path.write_text(path.read_text("utf-8").replace(str(directory), "/elsewhere"), "utf-8")


if __name__ == "__main__":
    archive_path = Path(__file__).parent / "custom" / f"{metadata.version('infantsim')}.tar.xz"
    archive_path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, tarfile.open(archive_path, "x:xz") as archive:
        record_study(Path(temporary_directory))
        archive.add(
            temporary_directory,
            ".",
            filter=lambda member: member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False),
        )
