"""Network layers shared by the learners."""
