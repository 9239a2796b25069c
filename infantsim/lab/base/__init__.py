"""Base classes of the built-in probes."""
