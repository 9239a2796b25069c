"""The record of the code that this user has run. A stored study may name only such code, unless it is trusted.

The record holds an empty file per content digest. It is outside the study, which another person may have written,
and outside the cache, which may be shared or pruned.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from infantsim.formatting import format_list
from infantsim.io.atomic import compute_digest
from infantsim.plugins.snapshot import CodeSnapshot
from infantsim.settings import InputError

MAX_LISTED_FILES = 20

_exempt_ids: ContextVar[frozenset[str] | None] = ContextVar("exempt_ids", default=None)
"""The only ids that may name new code. None while every id may."""


class UntrustedCodeError(InputError):
    """A stored study names code that this user has not run."""


@contextmanager
def require_trusted_code(*, trust_code: bool = False, user_ids: Iterable[str] = ()) -> Iterator[None]:
    """Within this block, reject code that this user has not run, unless `trust_code` or its id is in `user_ids`."""
    token = _exempt_ids.set(None if trust_code else frozenset(user_id.strip() for user_id in user_ids))
    try:
        yield
    finally:
        _exempt_ids.reset(token)


def authorize_code(snapshot: CodeSnapshot, component_id: str) -> None:
    """Record that this user runs `snapshot`, or raise `UntrustedCodeError`. Call it before any import."""
    contents = [snapshot.digest, *(file.name for file in snapshot.files[1:])]
    directory = Path(os.environ.get("INFANTSIM_STATE") or platformdirs.user_data_dir("infantsim"))
    record_path = directory / "trusted-code" / compute_digest(contents)
    if os.path.isfile(record_path):  # noqa: PTH113, because Path.is_file raises for an unreadable directory
        return
    if (exempt_ids := _exempt_ids.get()) is not None and component_id.strip() not in exempt_ids:
        paths = format_list((file.path for file in snapshot.files), MAX_LISTED_FILES)
        raise UntrustedCodeError(
            f"The study names {component_id}, which is code that you have not run in this version: {paths}. "
            "It was not imported. Review it, and then pass --trust-code (in Python, trust_code=True)."
        )
    try:
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.touch()
    except OSError as error:
        logging.getLogger("infantsim").warning(
            "Cannot record %s as trusted: %s. Set INFANTSIM_STATE to a writable directory.",
            component_id,
            error,
        )
