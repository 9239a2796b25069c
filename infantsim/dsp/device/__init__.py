"""Batched signal processing with torch, on any device and without reading a value back from it."""
