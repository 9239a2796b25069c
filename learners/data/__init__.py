"""Normalization and augmentation of learner input."""
