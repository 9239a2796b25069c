"""Gymnasium environments that simulate or replay an infant's language input."""
