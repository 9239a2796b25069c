"""The output directory of a study: its layout, its manifest, and the work that it lacks."""
