"""Playback of a user's recordings."""
