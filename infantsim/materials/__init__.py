"""Speech, text and images. Environments use the training split, and probes use the held-out split."""
