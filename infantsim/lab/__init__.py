"""Evaluation: stimuli, probes and scoring."""
