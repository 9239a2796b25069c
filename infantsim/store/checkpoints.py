"""Serializes states as tensors and built-in types, which `torch.load` reads with `weights_only=True`."""

import io
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from infantsim.contracts import State
from infantsim.io.atomic import open_atomic_writer

ARRAY_KEY = "numpy array"
"""The key that marks a dict as containing the bytes of a NumPy array or scalar."""


class CorruptCheckpointError(RuntimeError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is corrupt. Delete it and run the study again to recreate it.")
        self.path = path


def save_state(state: State, path: Path) -> None:
    encoded = _encode_value(state)
    with open_atomic_writer(path) as file:
        try:
            torch.save(encoded, file)
        except RuntimeError as error:  # torch wraps the OSError of a full disk in a RuntimeError.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def compute_serialized_size(state: State) -> int:
    file = io.BytesIO()
    torch.save(_encode_value(state), file)
    return file.tell()


def load_state(path: Path) -> State:
    """Load a state onto the CPU, after verifying the archive's checksums, which torch does not do."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                is_valid = archive.testzip() is None
            file.seek(0)
            encoded = torch.load(file, map_location="cpu", weights_only=True) if is_valid else None
        except MemoryError:
            raise
        except Exception as error:  # A corrupt archive raises errors of many types.
            raise CorruptCheckpointError(path) from error
    if not is_valid:
        raise CorruptCheckpointError(path)
    state: State = _decode_value(encoded)
    return state


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        return {
            ARRAY_KEY: torch.tensor(np.frombuffer(value.tobytes(), np.uint8)),
            "dtype": value.dtype.str,
            "shape": value.shape if isinstance(value, np.ndarray) else None,
        }
    if type(value) in (dict, OrderedDict, Counter, list, tuple):
        return _map_container(_encode_value, value)
    if isinstance(value, torch.Tensor) or type(value) in (type(None), bool, int, float, str):
        return value
    raise TypeError(
        f"A learner's state contains a {type(value).__name__}, which cannot be serialized. "
        "Use tensors, NumPy arrays, numbers and strings, in dicts, lists and tuples."
    )


def _decode_value(value: Any) -> Any:
    if isinstance(value, dict) and ARRAY_KEY in value:
        array = np.frombuffer(value[ARRAY_KEY].numpy(), value["dtype"])
        return array[0] if value["shape"] is None else array.reshape(value["shape"])
    return _map_container(_decode_value, value) if isinstance(value, dict | list | tuple) else value


def _map_container(convert: Callable[[Any], Any], container: Any) -> Any:
    if not isinstance(container, dict):
        return type(container)(map(convert, container))
    converted = container.copy()
    converted.clear()
    for key, value in container.items():
        converted[key.item() if isinstance(key, np.generic) else key] = convert(value)
    if hasattr(container, "_metadata"):  # A state_dict records the versions of its layers here.
        converted._metadata = container._metadata  # type: ignore[attr-defined]
    return converted
