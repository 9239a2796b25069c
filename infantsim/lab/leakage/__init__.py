"""Train/test leakage: copies of training audio among the stimuli, and talkers that occur in both."""
