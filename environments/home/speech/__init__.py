"""Speakers and the clips that they can produce, synthesised or recorded."""
