"""The Piper neural synthesis backend."""
