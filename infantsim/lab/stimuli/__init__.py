"""Synthesis, caching and loading of probe stimuli."""
