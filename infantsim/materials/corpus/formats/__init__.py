"""Readers of annotation formats. Every reader adds rows to a `ManifestBuilder`."""
