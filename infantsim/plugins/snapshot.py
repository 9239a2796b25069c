"""Reads a user's code into an immutable snapshot. The fingerprint and every process use only that snapshot.

The snapshot covers, by the form of the id:

- `"file.py:Class"`: The file, and each of your modules that it imports, directly or not. An imported package is
  covered whole.
- `"package.module:Class"`: The module, its parent packages' `__init__.py`, and each of your modules that those
  import, directly or not.

- Imports count wherever they are: relative ones, those inside functions, and `importlib.import_module`. If a
  module's name is computed at run time, every module beside the file is covered.
- Your modules are those beside the file or package, on `PYTHONPATH`, installed with `pip install -e`, or in a
  directory that the code adds to `sys.path` at its top level. `v1/helper.py` and `v2/helper.py` are separate
  modules, so one sweep can compare them.
- The standard library and installed packages are libraries. They take precedence over a file of the same name, and
  are not covered. Nor is a package with compiled extensions, unless the id names it or it lies beside the file.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import decode_source
from pathlib import Path

from infantsim.io.atomic import compute_digest, compute_file_digest
from infantsim.plugins.import_scan import has_statements, list_imports
from infantsim.plugins.importer import NAMESPACE_PREFIX, ModuleFile, register_modules
from infantsim.plugins.search_path import (
    find_importable_module,
    find_in_directories,
    find_module_file,
    find_user_module,
    has_module,
    is_library,
    is_library_directory,
    is_shadowed,
)


@dataclass(frozen=True)
class CodeSnapshot:
    """A module and the user's modules that it imports. Constructing or unpickling one makes them importable."""

    files: tuple[ModuleFile, ...]
    """The entry module is first."""
    namespaces: tuple[tuple[str, str], ...]
    """Each top-level name, with the private package that it is imported into."""
    digest: str
    """The fingerprint that a study stores. It does not depend on paths."""

    def __post_init__(self) -> None:
        register_modules(self.files, dict(self.namespaces))

    def __reduce__(self) -> tuple[object, ...]:
        return CodeSnapshot, (self.files, self.namespaces, self.digest)

    def get_qualified_name(self, file: ModuleFile) -> str:
        return f"{dict(self.namespaces)[file.top_level_name]}.{file.name}"


def read_file_snapshot(path: Path, search_path: Sequence[str]) -> CodeSnapshot:
    """Read the file at `path`, and every file of the user's modules and packages that it imports.

    `search_path` is searched after the file's directory and before `sys.path`.
    """
    reader = _CodeReader(path.parent, search_path)
    is_importable = path.stem.isidentifier() and find_module_file(path.with_suffix("")) == path
    name = path.stem if is_importable and not is_library(path.stem) else "__plugin__"
    files = reader.read_imports([reader.read_file(name, path)], whole_packages=True)
    texts = {file.path: decode_source(file.source) for file in files}
    return reader.build_snapshot(files, compute_digest(list(texts.values())))


def read_module_snapshot(name: str, search_path: Sequence[str]) -> CodeSnapshot:
    """Read the module `name`, its parent packages, and only those of the user's modules that they import."""
    top_level_name = name.partition(".")[0]
    stem = find_importable_module(top_level_name)
    reader = _CodeReader(None if is_library_directory(stem.parent.resolve()) else stem.parent, search_path)
    reader.stems[top_level_name] = stem
    chain = list(reader.iter_files(name))
    if not chain or chain[-1].name != name:
        raise ModuleNotFoundError(f"No module named {name!r}")
    entry, *others = files = reader.read_imports(chain[::-1], whole_packages=False)
    text = decode_source(entry.source).removesuffix("\n") + "\n"
    texts = [decode_source(file.source) for file in others if has_statements(file.source)]
    return reader.build_snapshot(files, compute_digest([text, *texts] if texts else text))


class _CodeReader:
    """Follows imports from file to file. It reads each file once, so a concurrent edit cannot mix versions."""

    def __init__(self, directory: Path | None, search_path: Sequence[str]) -> None:
        self.directory, self.search_path = directory, search_path
        self.stems: dict[str, Path | None] = {}
        self.shadowed_names: set[str] = set()
        """Sibling files that are hashed but never imported, because a library has the same name."""
        self._sources: dict[Path, bytes] = {}

    def read_file(self, name: str, path: Path) -> ModuleFile:
        if path not in self._sources:
            is_source = path.suffix == ".py"
            self._sources[path] = path.read_bytes() if is_source else f"_{compute_file_digest(path)}".encode()
        return ModuleFile(name, str(path), self._sources[path])

    def read_imports(self, start: Iterable[ModuleFile], *, whole_packages: bool) -> list[ModuleFile]:
        """Return `start` and its transitive imports. The order is part of the stored fingerprints."""
        files = dict.fromkeys(start)
        pending = list(files)
        while pending:
            importer = pending.pop()
            for name in list_imports(importer.source, importer.package):
                package = [f"{name.partition('.')[0]}.*"] if whole_packages and name != "*" else []
                requests = self._list_all_packages(importer) if name == "*" else [*package, name]
                for file in (file for request in requests for file in self.iter_files(request)):
                    if file not in files:
                        files[file] = None
                        pending.append(file)
        return list(files)

    def iter_files(self, name: str) -> Iterator[ModuleFile]:
        """Yield the files that an import of the dotted `name` executes, or for `package.*` all of its files."""
        parts = name.removesuffix(".*").split(".")
        if (root := self._find_stem(parts[0])) is None:
            return
        stems = [root.joinpath(*parts[1:length]) for length in range(1, len(parts) + 1)]
        paths = [find_module_file(stem) for stem in stems]
        if name.endswith(".*"):
            extensions = sorted(stems[-1].glob(f"**/*{EXTENSION_SUFFIXES[-1]}"))
            paths[-1:] = [Path(f"{stems[-1]}.py"), *sorted(stems[-1].glob("**/*.py")), *extensions, paths[-1]]
        for path in paths:
            if path is not None and path.is_file():
                module = path.stem if path.suffix == ".py" else path.name.partition(".")[0]
                _, *submodules = path.with_name(module).relative_to(root.parent).parts
                yield self.read_file(".".join([parts[0], *submodules]).removesuffix(".__init__"), path)

    def build_snapshot(self, files: Sequence[ModuleFile], digest: str) -> CodeSnapshot:
        """Name each package by its paths and contents, so that components share it only if it is identical."""
        files = [file for file in files if file.top_level_name not in self.shadowed_names]
        namespaces = []
        for name in dict.fromkeys(file.top_level_name for file in files):
            start = [*self.iter_files(f"{name}.*"), *(file for file in files if file.top_level_name == name)]
            contents = [
                (file.path, file.source.hex()) for file in self.read_imports(start, whole_packages=True)
            ]
            namespaces.append((name, NAMESPACE_PREFIX + compute_digest([name, sorted(contents)])))
        return CodeSnapshot(tuple(files), tuple(namespaces), digest)

    def _find_stem(self, name: str) -> Path | None:
        if name not in self.stems:
            if self.directory and name != "infantsim" and has_module(self.directory / name):
                self.stems[name] = stem = self.directory / name
                if (
                    other := find_in_directories(name, self.search_path)
                ) and other.resolve() != stem.resolve():
                    raise ImportError(f"{name} is both {stem} and {other}. Rename one of them.")
                if is_shadowed(stem):
                    self.shadowed_names.add(name)
            else:
                self.stems[name] = find_user_module(name, [*self.search_path, *sys.path])
        return self.stems[name]

    def _list_all_packages(self, importer: ModuleFile) -> list[str]:
        """List what a computed module name may refer to: the importer's package and the sibling modules."""
        stems = {path.with_suffix("") for path in self.directory.iterdir()} if self.directory else set()
        names = {stem.name for stem in stems if stem.name.isidentifier() and find_module_file(stem)}
        return [f"{name}.*" for name in sorted({*names, importer.top_level_name})]
