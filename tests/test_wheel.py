"""The built wheel contains every source and data file, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEEL_PREFIXES = {
    "infantsim": "",
    "environments": "infantsim",
    "learners": "infantsim",
    "scenarios": "infantsim",
}


def test_wheel_is_complete_and_not_shadowed_by_user_modules(tmp_path):
    source_directory, site_directory, working_directory = (tmp_path / name for name in ("src", "site", "cwd"))
    for name in WHEEL_PREFIXES:
        shutil.copytree(
            ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source_directory)
    expected_files = {
        Path(prefix, path.relative_to(source_directory)).as_posix()
        for name, prefix in WHEEL_PREFIXES.items()
        for path in (source_directory / name).rglob("*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "-wn", source_directory], check=True, capture_output=True)
    with zipfile.ZipFile(next((source_directory / "dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected_files
        wheel.extractall(site_directory)

    working_directory.mkdir()
    for name in ("learners", "environments", "scenarios"):
        (working_directory / f"{name}.py").write_text("raise SystemExit('user module shadows the package')")
    script = (
        "from infantsim.config.loader import load_scenario; from infantsim.learners import specs;"
        "print(len(load_scenario('quickstart').simulations), specs.__file__)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        capture_output=True,
        text=True,
    )
    assert process.stdout == f"4 {site_directory / 'infantsim' / 'learners' / 'specs.py'}\n", process.stderr
