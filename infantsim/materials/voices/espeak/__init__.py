"""The espeak-ng formant synthesis backend."""
