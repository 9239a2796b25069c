"""Samples a day as timed events, without rendering any speech."""
