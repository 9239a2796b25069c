"""Imports a user's modules from source code in memory, never from the file system or from bytecode caches.

A top-level module `helper` is imported as `infantsim_user_<digest>.helper`, so modules of the same name from
different directories or edits coexist. Each module has its own `__import__`, which translates the plain names.
"""

import builtins
import importlib
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from infantsim.plugins.search_path import MODULE_SUFFIXES, find_user_module, list_user_directories

NAMESPACE_PREFIX = "infantsim_user_"


class ModuleFile(NamedTuple):
    name: str
    """The dotted name by which the user's code imports it."""
    path: str
    source: bytes
    """For a compiled extension, its digest."""

    @property
    def top_level_name(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"

    @property
    def package(self) -> str:
        return self.name if self.is_package else self.name.rpartition(".")[0]


_files: dict[str, ModuleFile] = {}
"""By qualified name."""
_imported_namespaces: dict[str, dict[str, str]] = {}
"""For each namespace, the namespace of every top-level name that its modules import."""
_extension_digests: dict[str, bytes] = {}
added_search_paths: dict[str, list[str]] = {}
"""By qualified name, the directories that a module added to `sys.path` while it was imported."""


def register_modules(files: Iterable[ModuleFile], namespaces: Mapping[str, str]) -> None:
    """Make `files` importable, each in the namespace of its top-level name. No code is executed."""
    for file in files:
        name = f"{namespaces[file.top_level_name]}.{file.name}"
        _files[name] = min(_files.get(name, file), file, key=_get_precedence)
    for namespace in namespaces.values():
        _imported_namespaces.setdefault(namespace, {}).update(namespaces)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def import_registered_module(qualified_name: str) -> ModuleType:
    """Import a module, and remove the user's directories that it adds to `sys.path`."""
    initial_entries = sys.path.copy()
    try:
        return importlib.import_module(qualified_name)
    finally:
        for entry in _list_added_entries(initial_entries):
            sys.path.remove(entry)


def _list_added_entries(initial_entries: Sequence[str]) -> list[str]:
    added_entries = Counter(sys.path) - Counter(initial_entries)
    return [entry for entry in added_entries.elements() if list_user_directories([entry])]


def _get_precedence(file: ModuleFile) -> int:
    """Rank the files of one module name as Python does: package, compiled extension, source file."""
    suffix = "".join(Path(file.path).suffixes)
    return -1 if file.is_package else [*MODULE_SUFFIXES, suffix].index(suffix)


def _qualify_name(namespace: str, name: str) -> str:
    """Translate the absolute module `name` for a module of `namespace`. A library's name is unchanged."""
    top_level_name = name.partition(".")[0]
    if target := _imported_namespaces[namespace].get(top_level_name):
        return f"{target}.{name}"
    if not name.startswith(NAMESPACE_PREFIX) and (stem := find_user_module(top_level_name, sys.path)):
        raise ImportError(
            f"{stem} is not in the fingerprint of this code. Import it with an import statement, and change "
            "sys.path only at the top level of a module."
        )
    return name


def _run_import_statement(
    namespace: str,
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """The `__import__` of the modules in `namespace`."""
    if level:
        name = resolve_name("." * level + name, (globals or {})["__package__"]).partition(".")[2]
    if not name:  # `from . import helper` in a top-level module
        return SimpleNamespace(**{item: _import_module(namespace, item) for item in fromlist or ()})
    qualified_name = _qualify_name(namespace, name)
    # C code, such as the unpickler, passes an empty list and then reads the plain name from sys.modules.
    if qualified_name == name or fromlist == []:
        module = builtins.__import__(name, globals, locals, fromlist or ())
        return _bind_importlib(namespace) if module is importlib else module
    module = builtins.__import__(qualified_name, fromlist=fromlist or ("__name__",))
    return module if fromlist else _import_module(namespace, name.partition(".")[0])


def _import_module(namespace: str, name: str, package: str | None = None) -> ModuleType:
    """The `importlib.import_module` of the modules in `namespace`."""
    name = resolve_name(name, package)
    if name.startswith(NAMESPACE_PREFIX):
        name = name.partition(".")[2]
    return importlib.import_module(_qualify_name(namespace, name))


def _bind_importlib(namespace: str) -> ModuleType:
    proxy = ModuleType("importlib")
    vars(proxy).update(
        import_module=partial(_import_module, namespace), __getattr__=partial(getattr, importlib)
    )
    return proxy


def _qualify_name_for_caller(name: str) -> str | None:
    """Translate `name` for the innermost user's module on the call stack, if that imports it."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        namespace = str(frame.f_globals.get("__name__")).partition(".")[0]
        if namespace in _imported_namespaces:
            target = _imported_namespaces[namespace].get(name.partition(".")[0])
            return target and f"{target}.{name}"
    return None


@contextmanager
def _isolate_numba_cache(file: ModuleFile, namespace: str) -> Iterator[None]:
    """Cache compiled functions per namespace. numba itself does not notice an edit to a module that they use."""
    if b"numba" not in file.source:
        yield
        return
    config = vars(importlib.import_module("numba.core.config"))
    initial_directory = config["CACHE_DIR"]
    config["CACHE_DIR"] = str(Path(file.path).with_name("__pycache__") / namespace)
    try:
        yield
    finally:
        config["CACHE_DIR"] = initial_directory


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(_files[fullname].source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        namespace = self.name.partition(".")[0]
        vars(module)["__builtins__"] = vars(builtins) | {
            "__import__": partial(_run_import_statement, namespace)
        }
        initial_entries = sys.path.copy()
        try:
            with _isolate_numba_cache(_files[self.name], namespace):
                super().exec_module(module)
        finally:
            added_search_paths[self.name] = _list_added_entries(initial_entries)


class _ExtensionLoader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        digest = _files[spec.name].source
        if _extension_digests.setdefault(self.path, digest) != digest:
            raise ImportError(f"{self.path} was rebuilt after this process loaded it. Restart Python.")
        return super().create_module(spec)


class _AliasLoader(Loader):
    """Serves a plain name to a library that a user's module calls, such as `pickle.load` or `torch.load`."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        first_target = _qualify_name_for_caller(name) or name
        importlib.import_module(first_target)

        class ModuleAlias(ModuleType):
            # The alias stays in sys.modules, where the modules of every namespace find it.
            def __getattribute__(self, attribute: str) -> Any:
                return getattr(
                    importlib.import_module(_qualify_name_for_caller(name) or first_target), attribute
                )

        module.__class__ = ModuleAlias


class _Finder(MetaPathFinder):
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in _imported_namespaces:
            return ModuleSpec(fullname, _AliasLoader()) if _qualify_name_for_caller(fullname) else None
        if file := _files.get(fullname):
            loader = (_SourceLoader if file.path.endswith(".py") else _ExtensionLoader)(fullname, file.path)
            return spec_from_file_location(fullname, file.path, loader=loader)
        # A directory without __init__.py. None would let Python import a file that is not in the fingerprint.
        child = next((name for name in _files if name.startswith(f"{fullname}.")), None)
        if child is None:
            raise ModuleNotFoundError(f"No module named {fullname.partition('.')[2]!r}", name=fullname)
        depth = child.count(".") - fullname.count(".") + _files[child].is_package
        spec = ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = [str(Path(_files[child].path).parents[depth - 1])]
        return spec


_FINDER = _Finder()
