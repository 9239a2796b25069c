"""The tasks of a run, their executors, and estimates of their cost."""
