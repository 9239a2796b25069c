"""Simulate how infants learn language from auditory and visual input, with no linguistic priors."""

from importlib import import_module
from typing import TYPE_CHECKING

import gymnasium

from infantsim.contracts import Learner
from infantsim.settings import InputError, Settings

__all__ = ["InputError", "Learner", "LivesFailedError", "Settings", "load_results", "probe", "run"]

# Both environments validate actions and call order, so Gymnasium's wrappers would only slow every step.
for _name in ("Home", "Recordings"):
    gymnasium.register(
        f"infantsim/{_name}-v0",
        entry_point=f"infantsim.environments.{_name.lower()}.env:{_name}Env",
        vector_entry_point="infantsim.environments.home.vector_env:HomeVectorEnv"
        if _name == "Home"
        else None,
        order_enforce=False,
        disable_env_checker=True,
    )

if TYPE_CHECKING:
    from infantsim.api import LivesFailedError, load_results, probe, run
else:

    def __getattr__(name):
        """Import `api` on first use, so that importing a learner does not import it too."""
        if name in __all__:
            return getattr(import_module("infantsim.api"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
