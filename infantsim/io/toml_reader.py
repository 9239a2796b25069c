"""Parses users' TOML within limits on size, nesting depth and integer length."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infantsim.io.files import read_text, stat_input_file
from infantsim.settings import InputError

MAX_TOML_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_INTEGER_DIGITS = 100
DEPTH_MESSAGE = f"tables, lists or dotted keys are nested more than {MAX_DEPTH} levels deep."
INTEGER_MESSAGE = f"an integer has more than {MAX_INTEGER_DIGITS} digits."

_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_DEPTH}}}")
"""tomllib's time and memory are quadratic in the number of parts of a dotted key."""


def read_toml(path: Path) -> dict[str, Any]:
    if (size := stat_input_file(path).st_size) > MAX_TOML_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit for a TOML file is {MAX_TOML_BYTES:,}.")
    text = read_text(path)
    try:
        return parse_toml(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"at line (\d+)", str(error))
        line = ", in " + repr(text.split("\n")[int(match[1]) - 1][:80]) if match else ""
        raise InputError(
            f'{path} is not valid TOML: {error}{line}. Define each key once, put strings in straight "quotes", '
            "and write decimals with a point and paths with /."
        ) from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raise `TOMLDecodeError` for invalid syntax, and `InputError` if `text` exceeds a limit."""
    if _DEEP_KEY.search(text):
        raise InputError(DEPTH_MESSAGE)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(DEPTH_MESSAGE) from None
    except ValueError:  # Python's limit on the digits that `int` converts
        raise InputError(INTEGER_MESSAGE) from None
    validate_limits(document)
    return document


def validate_limits(value: object, keys: tuple[object, ...] = (), max_depth: int = MAX_DEPTH) -> None:
    """Raise `InputError` for nesting or integers that recursive functions or float conversion cannot process."""
    if len(keys) > max_depth:
        raise InputError(f"{keys[0]}: {DEPTH_MESSAGE}")
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            validate_limits(item, (*keys, key), max_depth)
    elif isinstance(value, int) and abs(value) >= 10**MAX_INTEGER_DIGITS:
        raise InputError(f"{'.'.join(map(str, keys))}: {INTEGER_MESSAGE}")
