"""Exports an environment's output to files, for `infantsim listen` and `infantsim describe`."""
