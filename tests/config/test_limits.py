"""Oversized and malformed scenarios, overrides and manifests are rejected with an `InputError`."""

import json
import os
import random
import subprocess
import sys

import pytest

import infantsim
from infantsim import InputError, api
from infantsim.config.loader import load_scenario

LIMITED_SCRIPT = """
import json, resource, sys
from click.testing import CliRunner
from infantsim.cli.main import main

resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
results = [CliRunner().invoke(main, arguments) for arguments in json.load(sys.stdin)]
print(json.dumps([[result.exit_code, result.output or repr(result.exception)] for result in results]))
"""
SCENARIOS = [
    ("seed = " + "[" * 100_000 + "]" * 100_000, "levels deep"),
    ("seed = " + "{a = " * 40 + "1" + "}" * 40, "levels deep"),
    ("a" + ".a" * 400_000 + " = 1", "levels deep"),
    ("[a" + ' . "a"' * 100_000 + "]", "levels deep"),
    ("seed = " + "9" * 5000, "more than 100 digits"),
    ("seed = 0x" + "f" * 5000, "seed: an integer has more than 100 digits"),
    ("environment.snr_db = " + "9" * 400, "environment.snr_db: an integer"),
    ("infants = " + "9" * 99, "infants times conditions is about 1e99"),
    ("[sweep]\n" + "".join(f"environment.k{i} = [1, 2]\n" for i in range(30_000)), "sets 30,000 keys"),
    ("[sweep]\n" + "".join(f"environment.k{i} = [1, 2]\n" for i in range(200)), "conditions is about 1e61"),
    (f"infants = 100000\nages_months = {list(range(200))}", "20,000,000 checkpoints"),
    (f"infants = 100000\nlearner.replay = {list(range(50_000))}", "must be an integer"),
    ("ages_months = [1e308]", "less than or equal to 216"),
    ("[[changes]]\nenvironment = {attention = 1}\n" * 20_000, "20,000 entries"),
    ("[[changes]]\nfrom_months = 1e308\nenvironment = {attention = 1}", "changes.from_months"),
    (
        "vary.environment.snr_db.lognormal = {median = 1.7e308, sigma = 10, min = 1.7e308}",
        "floating-point range",
    ),
    ("resources.memory_gb = 1e308", "resources.memory_gb"),
]
OVERRIDES = [
    ("seed=" + "9" * 5000, "--set seed: an integer has more than 100 digits"),
    ("seed=" + "[" * 5000 + "]" * 5000, "levels deep"),
    ("seed=" + "[" * 100 + "a" + "]" * 100, "levels deep"),
    ("a" + ".a" * 5000 + "=1", "levels deep"),
]
MANIFESTS = [
    (b"", 5 * 10**9, "5,000,000,000 bytes"),
    (b"", 9 * 10**8, "not a JSON object"),
    (b"{", 9 * 10**8, "too large to load"),
    (b'{"a":' * 100_000, None, "too deeply nested"),
    (b'{"infantsim_format": ' + b"9" * 5000 + b"}", None, "is corrupt"),
    (b'{"infantsim_format": 1}', None, "scenario: missing"),
]


def write_file(path, contents, sparse_size=None):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(contents)
    if sparse_size:
        os.truncate(path, sparse_size)
    return str(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and sparse files")
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    run = ["run", "--out", str(tmp_path / "out")]
    cases = [([*run, write_file(tmp_path / "large.toml", b"", 5 * 10**9)], "5,000,000,000 bytes")]
    for index, (text, message) in enumerate(SCENARIOS):
        cases.append(([*run, write_file(tmp_path / f"{index}.toml", text.encode())], message))
    cases += [([*run, "quickstart", "--set", override], message) for override, message in OVERRIDES]
    for index, (contents, size, message) in enumerate(MANIFESTS):
        write_file(tmp_path / str(index) / "study.json", contents, size)
        cases.append((["report", str(tmp_path / str(index))], message))
    process = subprocess.run(
        [sys.executable, "-c", LIMITED_SCRIPT],
        input=json.dumps([arguments for arguments, _ in cases]),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    failures = [
        (message, exit_code, output[:300])
        for (_, message), (exit_code, output) in zip(cases, json.loads(process.stdout), strict=True)
        if exit_code != 2 or message not in output or len(output) > 600
    ]
    assert failures == []
    assert not (tmp_path / "out").exists()


def test_python_overrides_have_the_same_limits():
    cyclic = []
    cyclic.append(cyclic)
    for overrides, message in [({"seed": 10**5000}, "100 digits"), ({"probes": cyclic}, "levels deep")]:
        with pytest.raises(InputError, match=message):
            load_scenario("quickstart", overrides)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_scenario_encoding_changes_no_value(workspace, encoding):
    path = workspace.write_scenario("[conditions.'bébé']\n")
    expected = load_scenario(path).resolved
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert load_scenario(path).resolved == expected


def test_single_override_string_combines_with_device(workspace):
    options = {"overrides": "infants=1", "device": "cpu", "workers": 1, "progress": False}
    assert len(infantsim.run(workspace.scenario_path, workspace.directory / "out", **options).infants) == 1


def list_key_paths(value, prefix=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path for key, item in items for path in [(*prefix, key), *list_key_paths(item, (*prefix, key))]]


def test_manifest_with_missing_or_invalid_value_raises_only_input_error(workspace):
    workspace.run_study("infants=1", "ages_months=[0]")
    path = workspace.directory / "out" / "study.json"
    original, rng, messages = path.read_bytes(), random.Random(0), []
    for *parents, key in [keys for keys in list_key_paths(json.loads(original)) if len(keys) <= 3]:
        container = manifest = json.loads(original)
        for parent in parents:
            container = container[parent]
        if isinstance(container, dict) and rng.random() < 0.5:
            del container[key]
        else:
            container[key] = rng.choice([None, [[]], {"a": 1}, "../x", -1e308])
        path.write_text(json.dumps(manifest))
        try:
            store = api.Store(path.parent)
            study = api.load_stored_study(store, store.read_manifest(), ["toy.py:Size"], ())
            api.plan_evaluation(study, store, store.read_manifest())
        except InputError as error:
            messages.append(str(error))
    assert sum("is corrupt" in message for message in messages) > 40
