"""Lists the imports in Python source code without executing it."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

DYNAMIC_IMPORT_FUNCTIONS = ("import_module", "__import__")


@cache
def list_imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return the dotted names that a module of `package` may import, sorted by top-level name.

    A final `*` stands for every submodule. A lone `*` means that a module name is computed at run time.
    """
    names = {name for node in ast.walk(_parse_source(source)) for name in _iter_node_imports(node, package)}
    return tuple(sorted(names, key=lambda name: name.split(".")))


def has_statements(source: bytes) -> bool:
    """Return whether `source` contains more than comments and a docstring."""
    tree = _parse_source(source)
    return len(tree.body) > (ast.get_docstring(tree) is not None)


def _parse_source(source: bytes) -> ast.Module:
    # A package may contain an invalid file that is never imported.
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return ast.Module([], [])


def _iter_node_imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parts = package.split(".") if package and node.level else []
        parent = [*parts[: len(parts) + 1 - node.level], *filter(None, [node.module])]
        yield from (".".join([*parent, alias.name]) for alias in node.names)
    elif isinstance(node, ast.Call):
        function_name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if function_name in DYNAMIC_IMPORT_FUNCTIONS:
            yield _get_dynamic_import(node)


def _get_dynamic_import(call: ast.Call) -> str:
    """Return the top-level package of a name that starts with a literal, as `f"models.{name}"` does, or else `*`."""
    name = start = next(iter(call.args), None)
    while isinstance(start, ast.JoinedStr | ast.BinOp):
        start = start.left if isinstance(start, ast.BinOp) else next(iter(start.values), None)
    top_level, dot, _ = str(start.value if isinstance(start, ast.Constant) else "").partition(".")
    return f"{top_level}.*" if top_level.isidentifier() and (dot or start is name) else "*"
