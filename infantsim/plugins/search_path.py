"""Separates a user's modules, which are fingerprinted, from libraries, which are not. Nothing is imported."""

import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path

MODULE_SUFFIXES = (*EXTENSION_SUFFIXES, ".py")
"""In the order of Python's own search."""
INTERFACE_PACKAGES = ("infantsim", "gymnasium", "numpy", "pydantic", "torch")
"""Libraries however they are installed, because a user's class exchanges their types with infantsim."""


@cache
def is_library_directory(directory: Path) -> bool:
    """Return whether `directory` belongs to the standard library or holds installed distributions."""
    return (
        directory.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        or not {"site-packages", "dist-packages"}.isdisjoint(directory.parts)
        or any(directory.glob("*.dist-info"))
    )


def list_user_directories(entries: Iterable[str]) -> list[Path]:
    """Resolve `entries` of `sys.path`, and omit the library directories."""
    directories = dict.fromkeys(Path(entry).resolve() for entry in entries)
    return [directory for directory in directories if not is_library_directory(directory)]


@cache
def is_library(name: str) -> bool:
    """Return whether the top-level module `name` is a library, which no file of the user can shadow."""
    if name in INTERFACE_PACKAGES or name in sys.stdlib_module_names:
        return True
    directories = [entry for entry in sys.path if is_library_directory(Path(entry).resolve())]
    spec = PathFinder.find_spec(name, directories)
    return spec is not None and spec.has_location


def is_shadowed(stem: Path) -> bool:
    """Return whether a library takes precedence over the module at `stem`."""
    if is_library(stem.name):
        return True
    # A directory without __init__.py may be the repository of an installed package of the same name.
    return find_module_file(stem) is None and any(metadata.distributions(name=stem.name))


def find_module_file(stem: Path) -> Path | None:
    """Return the file of the package or module at `stem`, a path without a suffix."""
    candidates = [stem / "__init__.py", *(Path(f"{stem}{suffix}") for suffix in MODULE_SUFFIXES)]
    return next((path for path in candidates if path.is_file()), None)


def has_module(stem: Path) -> bool:
    """Return whether `stem` is a module, a package or a namespace package that contains code."""
    return find_module_file(stem) is not None or any(stem.glob("**/*.py"))


def find_in_directories(name: str, entries: Iterable[str]) -> Path | None:
    """Return the stem of the top-level module `name` in the user's directories among `entries` of `sys.path`."""
    stems = (directory / name for directory in list_user_directories(entries))
    return next((stem for stem in stems if has_module(stem) and not is_shadowed(stem)), None)


def find_user_module(name: str, entries: Iterable[str]) -> Path | None:
    """Return the stem of the user's top-level module `name`, in `entries` or in an editable installation.

    A package with compiled extensions counts as a library, because few can be loaded twice in one process.
    """
    if is_library(name):
        return None
    with suppress(ImportError):
        stem = find_in_directories(name, entries) or find_importable_module(name)
        if not is_library_directory(stem.parent.resolve()) and has_module(stem):
            return None if any(stem.glob(f"**/*{EXTENSION_SUFFIXES[-1]}")) else stem
    return None


def find_importable_module(name: str) -> Path:
    """Return the stem at which Python would find the top-level module `name` in a new process."""
    specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    if (spec := next(filter(None, specs), None)) is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    if not (spec.has_location and spec.origin):
        raise ImportError(f"{name} has no source file")
    return Path(spec.origin).absolute().with_name(name)
