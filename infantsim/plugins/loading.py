"""Reads, authorizes and imports the code that a component's id names."""

import importlib
from pathlib import Path
from types import ModuleType

from infantsim.plugins.importer import added_search_paths, import_registered_module
from infantsim.plugins.snapshot import CodeSnapshot, read_file_snapshot, read_module_snapshot
from infantsim.plugins.trust import authorize_code

_loading_locations: set[Path | str] = set()


def import_snapshot(snapshot: CodeSnapshot) -> ModuleType:
    """Return the entry module of `snapshot`, which a process executes once."""
    return import_registered_module(snapshot.get_qualified_name(snapshot.files[0]))


def load_snapshot(location: Path | str, component_id: str) -> CodeSnapshot:
    """Read and import the current code of a file or module name.

    Only executing the code shows which directories it adds to `sys.path`. If it imports from those, it is read and
    authorized again with them.
    """
    if location in _loading_locations:
        raise ImportError('it starts a study on import. Move that call under `if __name__ == "__main__":`')
    _loading_locations.add(location)
    importlib.invalidate_caches()
    try:
        search_path: list[str] = []
        snapshot = _read_snapshot(location, search_path)
        while True:
            authorize_code(snapshot, component_id)
            error = _try_import(snapshot)
            if added_paths := [path for path in _list_added_paths(snapshot) if path not in search_path]:
                search_path += added_paths
                if (extended := _read_snapshot(location, search_path)) != snapshot:
                    snapshot = extended
                    continue
            if error is not None:
                raise error
            return snapshot
    finally:
        _loading_locations.remove(location)


def _read_snapshot(location: Path | str, search_path: list[str]) -> CodeSnapshot:
    if isinstance(location, Path):
        return read_file_snapshot(location, search_path)
    return read_module_snapshot(location, search_path)


def _try_import(snapshot: CodeSnapshot) -> Exception | None:
    try:
        import_snapshot(snapshot)
    except Exception as error:
        return error
    return None


def _list_added_paths(snapshot: CodeSnapshot) -> list[str]:
    names = map(snapshot.get_qualified_name, snapshot.files)
    return [path for name in names for path in added_search_paths.get(name, ())]
