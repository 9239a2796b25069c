"""A user's code runs exactly as it was fingerprinted, whatever else the process has imported."""

import importlib
import pickle
import py_compile
import subprocess
import sys
from importlib.machinery import PathFinder
from types import SimpleNamespace

import pytest

from infantsim.io.atomic import compute_digest
from support.plugin_files import LEARNER, load_learner, write_files

ADD_DIRECTORY = "import pathlib, sys; sys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))"
# The learner's top-level code, the statements that set VALUE in its method, and the file that defines VALUE.
IMPORT_STYLES = {
    "top_level": ("from helper import VALUE", "pass", "helper.py"),
    "lazy": ("", "from helper import VALUE", "helper.py"),
    "transitive": ("import indirect", "VALUE = indirect.get_value()", "helper.py"),
    "dotted": ("import parts.inner.values", "VALUE = parts.inner.values.VALUE", "parts/inner/values.py"),
    "aliased": ("", "import parts.inner.values as module; VALUE = module.VALUE", "parts/inner/values.py"),
    "relative_in_package": ("", "from parts.relay import VALUE", "parts/inner/values.py"),
    "relative_sibling": ("from . import helper", "VALUE = helper.VALUE", "helper.py"),
    "namespace_package": ("", "from bare import values; VALUE = values.VALUE", "bare/values.py"),
    "literal_name": ("import importlib", "VALUE = importlib.import_module('helper').VALUE", "helper.py"),
    "computed_name": ("from importlib import import_module", "VALUE = import_module('helper'[:]).VALUE", "helper.py"),
    "computed_submodule": ("", "VALUE = __import__(f'bare.{\"values\"}').values.VALUE", "bare/values.py"),
    "added_directory": (f"{ADD_DIRECTORY}; from helper import VALUE", "pass", "lib/helper.py"),
    "added_directory_lazy": (ADD_DIRECTORY, "from helper import VALUE", "lib/helper.py"),
}  # fmt: skip
SUPPORT_FILES = {
    "indirect.py": "def get_value():\n    import helper\n    return helper.VALUE\n",
    "parts/__init__.py": "",
    "parts/inner/__init__.py": "",
    "parts/relay.py": "from .inner.values import VALUE\n",
}


def write_learner(directory, value, style="lazy"):
    imports, body, filename = IMPORT_STYLES[style]
    files = {"l.py": LEARNER.format(imports=imports, body=body), filename: f"VALUE = {value}\n"}
    write_files(directory, SUPPORT_FILES | files)


def get_value(reference):
    return reference.load_class().get_value()


def get_digest(reference):
    return reference.compute_fingerprint()["source"]


@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_directories_and_edits_are_isolated(tmp_path, style):
    initial_search_path, references = sys.path.copy(), []
    for directory, value in [("v1", 1), ("v2", 2), ("v1", 3), ("moved", 2)]:
        write_learner(tmp_path / directory, value, style)
        references.append(load_learner(f"{directory}/l.py", tmp_path))
    assert list(map(get_value, references)) == [1, 2, 3, 2]
    digests = list(map(get_digest, references))
    assert [digests.index(digest) for digest in digests] == [0, 1, 2, 1]
    assert sys.path == initial_search_path


@pytest.mark.parametrize("style", ["lazy", "literal_name"])
def test_bytecode_and_previously_imported_module_are_ignored(tmp_path, monkeypatch, request, style):
    write_learner(tmp_path, 1, style)
    py_compile.compile(
        tmp_path / "helper.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    write_learner(tmp_path, 2, style)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("helper"))
    assert importlib.import_module("helper").VALUE == 1
    assert get_value(load_learner("l.py", tmp_path)) == 2


def test_another_process_runs_pickled_snapshot_after_files_change(tmp_path):
    references = []
    for value in (1, 2):
        write_learner(tmp_path, value, "relative_in_package")
        references.append(load_learner("l.py", tmp_path))
    classes = [reference.load_class() for reference in references]
    write_learner(tmp_path, 3, "relative_in_package")
    program = "import pickle, sys; print([c.get_value() for c in pickle.load(sys.stdin.buffer)[1]])"
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps([references, classes])
    )
    assert output.strip() == b"[1, 2]"


@pytest.mark.parametrize("loads", ["pickle.loads", "(lambda data: joblib.load(io.BytesIO(data)))"])
def test_pickle_with_plain_module_name_loads_own_class(tmp_path, request, loads):
    request.addfinalizer(lambda: sys.modules.pop("network"))
    body = f"VALUE = {loads}(b'cnetwork\\nNet\\n)R.'); VALUE = pickle.loads(pickle.dumps(VALUE)).size"
    learner = LEARNER.format(imports="import io, joblib, network, pickle", body=body)
    for value in (1, 2):
        write_files(tmp_path / f"v{value}", {"l.py": learner, "network.py": f"class Net: size = {value}"})
    assert [get_value(load_learner(f"v{value}/l.py", tmp_path)) for value in (1, 2, 1)] == [1, 2, 1]


def test_numba_cache_does_not_serve_code_from_before_an_edit(tmp_path):
    kernel = "import helper, numba\n@numba.njit(cache=True)\ndef get_value():\n    return helper.VALUE"
    learner = LEARNER.format(imports="import kernel", body="VALUE = kernel.get_value()")
    write_files(tmp_path, {"l.py": learner, "kernel.py": kernel})
    for value in (1, 2):
        write_files(tmp_path, {"helper.py": f"VALUE = {value}"})
        assert get_value(load_learner("l.py", tmp_path)) == value


def test_identical_code_reads_data_from_own_directory(tmp_path):
    body = "VALUE = int(resources.files(parts).joinpath('value.txt').read_text())"
    learner = LEARNER.format(imports="import parts; from importlib import resources", body=body)
    for value in "12":
        write_files(tmp_path / value, {"l.py": learner, "parts/__init__.py": "", "parts/value.txt": value})
    assert [get_value(load_learner(f"{value}/l.py", tmp_path)) for value in "12"] == [1, 2]


def test_components_share_an_unchanged_helper(tmp_path):
    learner = LEARNER.format(imports="import helper", body="VALUE = helper")
    write_files(tmp_path, {"a.py": learner, "b.py": f"{learner}\n# another file", "helper.py": ""})
    assert get_value(load_learner("a.py", tmp_path)) is get_value(load_learner("b.py", tmp_path))


def test_module_id_is_fingerprinted_by_code_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    learner = LEARNER.format(imports="from . import relay", body="VALUE = relay.get_value()")
    files = {
        "laboratory/__init__.py": "",
        "laboratory/models/learner.py": learner,
        "laboratory/models/relay.py": "def get_value():\n    from ..values import VALUE\n    return VALUE",
        "laboratory/values.py": "VALUE = 1",
    }
    edits = [
        {"laboratory/unused.py": "raise SystemExit"},
        {"laboratory/values.py": "from constants import VALUE", "constants.py": "VALUE = 2"},
        {"constants.py": "VALUE = 3"},
        {"laboratory/__init__.py": "from . import values; values.VALUE = 4"},
    ]
    references = []
    for edit in [files, *edits]:
        write_files(tmp_path, edit)
        references.append(load_learner("laboratory.models.learner", tmp_path))
    assert list(map(get_value, references)) == [1, 1, 2, 3, 4]
    digests = list(map(get_digest, references))
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3, 4]


def test_editable_installation_is_user_code(tmp_path, monkeypatch):
    def find_spec(name, *_):
        return PathFinder.find_spec(name, [str(tmp_path / "src")]) if name == "laboratory" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, SimpleNamespace(find_spec=find_spec)])
    write_files(tmp_path, {"l.py": LEARNER.format(imports="from laboratory import VALUE", body="pass")})
    references = []
    for value in (1, 2):
        write_files(tmp_path, {"src/laboratory/__init__.py": f"VALUE = {value}"})
        references.append(load_learner("l.py", tmp_path))
    assert list(map(get_value, references)) == [1, 2]
    assert len(set(map(get_digest, references))) == 2


def test_digests_that_release_0_2_0_stored_are_unchanged(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    learner = LEARNER.format(imports="import zeta, random, parts.b", body="VALUE = random.Random")
    standalone = LEARNER.format(imports="import numpy", body="pass")
    hashed_files = {
        "l.py": learner,
        "parts/__init__.py": '"""Parts."""',
        "parts/a.py": "def broken(:",
        "parts/b.py": "import alpha",
        "parts/standalone.py": standalone,
        "random.py": "raise SystemExit",
        "zeta.py": "import omega",
        "omega.py": "# omega",
        "alpha.py": "import l",
    }
    write_files(tmp_path, hashed_files | {"unused.py": ""})
    assert get_digest(load_learner("l.py", tmp_path)) == compute_digest(list(hashed_files.values()))
    assert get_digest(load_learner("parts.standalone", tmp_path)) == compute_digest(standalone)


def test_import_outside_fingerprint_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    learner = LEARNER.format(imports="", body=f"{ADD_DIRECTORY}; from helper import VALUE")
    write_files(tmp_path, {"l.py": learner, "lib/helper.py": "VALUE = 1"})
    with pytest.raises(ImportError, match="helper is not in the fingerprint"):
        get_value(load_learner("l.py", tmp_path))
