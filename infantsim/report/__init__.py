"""Renders result tables and comparisons as an HTML report."""
