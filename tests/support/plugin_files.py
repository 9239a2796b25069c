"""Writes and loads small custom learners."""

from infantsim.registry import LearnerRef

LEARNER = """
import infantsim
{imports}

class Custom(infantsim.Learner):
    hear = state = load_state = print

    @staticmethod
    def get_value():
        {body}
        return VALUE
"""


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, "utf-8")


def load_learner(location, directory):
    return LearnerRef.from_id(f"{location}:Custom", directory, "learner.id")
