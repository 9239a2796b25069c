"""The import graph, including function-level and type-checking imports, is layered and acyclic."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "units seeds formatting settings io dsp features contracts plugins registry",
    "materials",
    "lab",
    "config",
    "store",
    "training",
    "execution",
    "analysis",
    "report",
    "export",
    "api",
    "__init__",
    "cli",
    "__main__",
]
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer.split()}
# Components are loaded by name through the registry, so no other package imports them.
COMPONENT_MAX_LAYER = {"environments": LAYER_INDEX["materials"], "learners": LAYER_INDEX["contracts"]}
MAX_MODULES_PER_DIRECTORY = 20


def get_module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "infantsim" else ("infantsim", *parts))


SOURCE_PATHS = {
    get_module_name(path): path
    for directory in ("infantsim", *COMPONENT_MAX_LAYER)
    for path in (ROOT / directory).rglob("*.py")
}


def iter_imported_names(module):
    for node in ast.walk(ast.parse(SOURCE_PATHS[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)


def find_defining_module(name):
    """Return the longest prefix of the dotted `name` that is a source module, or None."""
    while name:
        for candidate in (name, f"{name}.__init__"):
            if candidate in SOURCE_PATHS:
                return candidate
        name = name.rpartition(".")[0]
    return None


@pytest.fixture(scope="module")
def import_graph():
    return {
        module: set(map(find_defining_module, iter_imported_names(module))) - {None, module}
        for module in SOURCE_PATHS
    }


def is_import_allowed(importer, imported):
    package, imported_package = importer.split(".")[1], imported.split(".")[1]
    if imported_package in COMPONENT_MAX_LAYER:
        return imported_package == package
    return LAYER_INDEX[imported_package] <= (LAYER_INDEX | COMPONENT_MAX_LAYER)[package]


def test_imports_follow_layer_order(import_graph):
    edges = [(module, imported) for module, imports in import_graph.items() for imported in imports]
    assert ("infantsim.learners.specs", "infantsim.contracts.__init__") in edges
    assert [edge for edge in edges if not is_import_allowed(*edge)] == []


def test_import_graph_is_acyclic(import_graph):
    assert set(TopologicalSorter(import_graph).static_order()) == set(SOURCE_PATHS)


def test_components_are_not_imported_by_checkout_directory_name():
    top_level_names = {name.split(".")[0] for module in SOURCE_PATHS for name in iter_imported_names(module)}
    assert top_level_names & COMPONENT_MAX_LAYER.keys() == set()


def test_only_ray_executor_imports_ray():
    importers = [
        module
        for module in SOURCE_PATHS
        if any(name.split(".")[0] == "ray" for name in iter_imported_names(module))
    ]
    assert importers == ["infantsim.execution.ray_executor"]


def test_directory_module_count_is_within_limit():
    module_counts = Counter(module.rpartition(".")[0] for module in SOURCE_PATHS)
    del module_counts["infantsim.lab.probes"]
    assert {name: count for name, count in module_counts.items() if count > MAX_MODULES_PER_DIRECTORY} == {}
