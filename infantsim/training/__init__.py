"""Training and evaluation of one simulation."""
