"""Creates `.venv` in the working directory and, on Linux without an NVIDIA GPU, installs torch's CPU build.

PyPI's Linux build of torch depends on about 3 GB of CUDA libraries. This script also runs on an unsupported Python,
which it must reject, so it uses only the standard library and the syntax of Python 3.7.
"""

from __future__ import annotations

import argparse
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

VENV_PYTHON = ".venv/bin/python"
INDEX_TIMEOUT_S = 15
MIN_MACOS_VERSION = 14


def validate_platform() -> None:
    """Exit before any download if torch and Ray have no wheels for this Python or platform."""
    match = re.search(r'requires-python = ">=3\.(\d+),<3\.(\d+)"', Path("pyproject.toml").read_text("utf-8"))
    assert match is not None
    minor_versions = range(*map(int, match.groups()))
    if sys.version_info[1] not in minor_versions:
        sys.exit(
            f"infantsim needs Python 3.{minor_versions[0]} to 3.{minor_versions[-1]}, and {sys.executable} is "
            f"{platform.python_version()}. Name another one, as in: make demo PYTHON=python3.{minor_versions[0]}"
        )
    if platform.system() == "Darwin":
        version = platform.mac_ver()[0]
        if platform.machine() != "arm64" or int(version.partition(".")[0]) < MIN_MACOS_VERSION:
            sys.exit(
                f"infantsim needs macOS {MIN_MACOS_VERSION} or later and an Apple silicon build of Python, as torch "
                f"does. This is macOS {version} with a build for {platform.machine()}."
            )


def has_working_pip() -> bool:
    command = [VENV_PYTHON, "-c", "import pip"]
    return Path(VENV_PYTHON).exists() and subprocess.run(command, capture_output=True).returncode == 0


def has_nvidia_gpu() -> bool:
    program = shutil.which("nvidia-smi")
    return program is not None and subprocess.run([program, "-L"], capture_output=True).stdout.startswith(
        b"GPU"
    )


def install_torch(*options: str, hide_errors: bool = False) -> bool:
    """Install the pinned torch without its dependencies, which come from PyPI later. Return whether it worked."""
    command = [VENV_PYTHON, "-m", "pip", "install", "--no-deps", "--constraint", "constraints.txt", *options]
    stderr = subprocess.DEVNULL if hide_errors else None
    return subprocess.run([*command, "torch"], stderr=stderr).returncode == 0


def install_cpu_torch(index_url: str) -> None:
    print("No NVIDIA GPU was found. Checking for an installed torch or a local wheel.", flush=True)
    if install_torch("--no-index", hide_errors=True):
        return
    print(f"Installing the CPU build of torch from {index_url}.", flush=True)
    if not install_torch("--index-url", index_url, "--retries", "1", "--timeout", str(INDEX_TIMEOUT_S)):
        print(
            f"{index_url} failed, so torch will come from PyPI, with about 3 GB of CUDA libraries.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-cpu-index", required=True, metavar="URL")
    arguments = parser.parse_args()
    validate_platform()
    if not has_working_pip():
        print(f"Creating .venv with Python {platform.python_version()}.", flush=True)
        subprocess.run([sys.executable, "-m", "venv", ".venv"], check=True)
    if platform.system() == "Linux" and not has_nvidia_gpu():
        install_cpu_torch(arguments.torch_cpu_index)


if __name__ == "__main__":
    main()
