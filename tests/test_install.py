"""Runs the Makefile's installation with the real pip, on stub wheels that a local index serves."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from support.http_server import serve_http

ROOT = Path(__file__).parents[1]
# A build backend that returns a prepared wheel, so that the stub project needs no setuptools.
BACKEND = """
import shutil
def build_editable(directory, *_, **__):
    return shutil.copy("project-1-py3-none-any.whl", directory).rpartition("/")[2]
"""
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "project"
version = "1"
requires-python = "{requires_python}"
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a separate CPU build")


def write_wheel(directory, name, version, *requirements):
    directory.mkdir(parents=True, exist_ok=True)
    metadata = [f"Name: {name}", f"Version: {version}", "Provides-Extra: dev"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", *metadata]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "RECORD": "",
    }
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for filename, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{filename}", text)


@pytest.fixture
def run_install(tmp_path):
    """A function that runs `make` in a stub project, and returns its output and the installed distributions."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "constraints.txt").write_text("torch==2.0")
    (tmp_path / "backend.py").write_text(BACKEND)
    write_wheel(tmp_path, "project", "1", "torch")
    write_wheel(tmp_path / "index/pypi/torch", "torch", "2.0", "cuda", "sympy")
    write_wheel(tmp_path / "index/cpu/torch", "torch", "2.0+cpu", "sympy")
    for name in ("cuda", "sympy"):
        write_wheel(tmp_path / "index/pypi" / name, name, "1")
    # The environment borrows this one's pip, because installing pip takes longer than everything else.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    site_directory = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / ".venv"}))
    (site_directory / "pip").symlink_to(pytest.importorskip("pip").__path__[0])

    def run_make(cpu_index="cpu", gpu_listing="", requires_python=">=3.11,<3.99", **variables):
        (tmp_path / "pyproject.toml").write_text(PYPROJECT.format(requires_python=requires_python))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu_listing}'")
        (tmp_path / "nvidia-smi").chmod(0o755)
        with serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")) as url:
            variables |= {
                "PIP_INDEX_URL": f"{url}/pypi",
                "PIP_CONFIG_FILE": os.devnull,
                "PIP_NO_CACHE_DIR": "1",
            }
            variables |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
            command = [
                "make",
                ".venv/installed",
                f"PYTHON={sys.executable}",
                f"TORCH_CPU_INDEX={url}/{cpu_index}",
            ]
            process = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return process.stdout + process.stderr, {path.stem for path in site_directory.glob("*.dist-info")}

    return run_make


@linux_only
def test_cpu_build_is_installed_without_gpu(run_install):
    output, installed = run_install(gpu_listing="NVIDIA-SMI has failed")
    assert installed == {"project-1", "torch-2.0+cpu", "sympy-1"}
    assert output.count("Downloading ") == 2


@linux_only
def test_pypi_is_used_when_cpu_index_fails(run_install):
    output, installed = run_install(cpu_index="missing")
    assert installed == {"project-1", "torch-2.0", "cuda-1", "sympy-1"}
    assert "3 GB of CUDA libraries" in output


@linux_only
def test_local_wheel_is_used_without_contacting_cpu_index(run_install, tmp_path):
    write_wheel(tmp_path / "wheels", "torch", "2.0+local")
    output, installed = run_install(PIP_FIND_LINKS=str(tmp_path / "wheels"))
    assert installed == {"project-1", "torch-2.0+local"}
    assert "cpu/torch" not in output


@linux_only
def test_cuda_build_is_installed_with_gpu(run_install):
    assert run_install(gpu_listing="GPU 0: NVIDIA H100")[1] == {"project-1", "torch-2.0", "cuda-1", "sympy-1"}


@linux_only
def test_unsupported_python_is_rejected_before_any_download(run_install):
    output, installed = run_install(requires_python=">=3.9,<3.11")
    assert "infantsim needs Python 3.9 to 3.10" in output
    assert installed == set()


def test_requires_python_admits_only_versions_with_torch_and_ray_wheels():
    specifier = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"]
    versions = [f"3.{minor}.1" for minor in range(10, 16)]
    assert list(SpecifierSet(specifier).filter(versions)) == ["3.11.1", "3.12.1", "3.13.1", "3.14.1"]
