"""Loads and fingerprints a user's own environments, learners and probes."""
