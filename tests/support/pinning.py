"""Compares seeded outputs with the values recorded in `tests/regression/pins/`.

`INFANTSIM_PINS=update` records the values; a component's pin only if it is new or its version has increased.
`INFANTSIM_PINS=exact` allows no floating-point tolerance, which is valid only on the CPU type that recorded them.
"""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

PIN_DIRECTORY = next(path for path in Path(__file__).parents if path.name == "tests") / "regression" / "pins"


def assert_pinned(name, value, **tolerances):
    """Assert that `value`, any nesting of JSON and NumPy values, equals the contents of `pins/<name>.json`."""
    path = PIN_DIRECTORY / f"{name}.json"
    if os.environ.get("INFANTSIM_PINS") == "update":
        _record_pin(path, value)
    _assert_close(value, json.loads(path.read_text("utf-8")), f"{name} differs from its pin", **tolerances)


def assert_component_pinned(component, case, output, *, pin_directory=PIN_DIRECTORY, **tolerances):
    """Assert that the seeded `output` of a built-in environment, learner or probe is that of its version."""
    path = pin_directory / f"{component.kind}s" / f"{component.name}-{case}.json"
    version = int(str(component.version).rpartition(".")[2])
    if os.environ.get("INFANTSIM_PINS") == "update":
        pin = _read_committed_pin(path)
        if pin is None or pin["version"] < version:
            _record_pin(path, {"version": version, "output": output})
    else:
        pin = json.loads(path.read_text("utf-8"))
    assert pin["version"] == version, (
        f"{path.name} has version={pin['version']} and {component.name} has version={version}. "
        "After an increase, record the pin with INFANTSIM_PINS=update."
    )
    message = f"The seeded output of {component.name} has changed. Increase its version, which is {version}."
    _assert_close(output, pin["output"], message, **tolerances)


def _read_committed_pin(path):
    """Prefer the last commit's pin, so that deleting or editing the file does not allow a new recording."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "show", f"HEAD:./{path.name}"]
        return json.loads(subprocess.run(command, cwd=path.parent, capture_output=True, check=True).stdout)
    return json.loads(path.read_text("utf-8")) if path.exists() else None


def _encode_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False, default=lambda array: array.tolist())


def _record_pin(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_encode_json(value) + "\n", "utf-8")
    pytest.skip(f"recorded {path.name}")


def _assert_close(value, pinned_value, message, *, rel_tolerance=1e-9, abs_tolerance=0.0):
    if os.environ.get("INFANTSIM_PINS") == "exact":
        rel_tolerance = abs_tolerance = 0.0
    actual = dict(_flatten_json(json.loads(_encode_json(value))))
    expected = {
        key: pytest.approx(leaf, rel_tolerance, abs_tolerance, nan_ok=True)
        if isinstance(leaf, float)
        else leaf
        for key, leaf in _flatten_json(pinned_value)
    }
    differences = [
        f"{key}: {actual.get(key, 'missing')}, pinned {expected.get(key, 'missing')}"
        for key in expected | actual
        if actual.get(key, ...) != expected.get(key, ...)
    ]
    assert not differences, "\n".join([message, *differences[:20]])


def _flatten_json(value, prefix=""):
    if isinstance(value, dict | list) and value:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_json(child, f"{prefix}/{key}")
    else:
        yield prefix, value
