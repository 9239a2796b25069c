"""Turns a scenario file into immutable, validated specs. It imports neither torch nor Ray."""
