"""Playback parameters, room impulse responses and noise loops."""
