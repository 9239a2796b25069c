"""File access that needs no domain knowledge."""
