"""Metrics on arrays, independent of learners."""
