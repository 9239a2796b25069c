"""Converts a planned day to audio and images."""
