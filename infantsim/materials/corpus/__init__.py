"""Speech corpora and transcripts supplied by the user."""
