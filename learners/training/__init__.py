"""Optimizers, and base classes that batch the input stream into updates."""
