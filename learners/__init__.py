"""The built-in learners, one per module, and the parts that they share."""
