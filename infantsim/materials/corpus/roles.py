"""Maps the speaker labels of CHAT, ACLEW, LENA and voice type classifiers to roles relative to the child."""

import re

TARGET_CHILD = "target_child"
NON_HUMAN = "no_person"
DEFAULT_ROLE = "visitor"
EXCLUDED_ROLES = {TARGET_CHILD: "the child's own voice", NON_HUMAN: "not a person"}
"""Roles that are not part of the child's speech input, with their value in the `left_out` column."""
LENA_SPEAKER = re.compile(r"([FM]A|CX)[NF]")
"""LENA's labels for adults and other children, whose speech it detects but does not transcribe."""

_ROLE_PATTERNS = {
    TARGET_CHILD: r"target[_ ]child|key[_ ]child|child|baby|infant|chi|kchi|chn|chf",
    NON_HUMAN: r"environment|media|non_human|electronic|env|ee\d+|tvn|tvf|tvs|toy|non|nof|oln|olf|sil",
    "mother": r"mother|mot|mom|mum|mommy|mummy",
    "father": r"father|fat|dad|daddy",
    "sibling": r"sibling|brother|sister|boy|girl|playmate|sib|bro|sis|och|cxn|cxf|[fmu]c\d+|c\d",
}


def infer_role(speaker: str) -> str:
    """Return target_child, no_person, mother, father, sibling or visitor."""
    for role, pattern in _ROLE_PATTERNS.items():
        if re.fullmatch(pattern, speaker.strip(" *"), re.IGNORECASE):
            return role
    return DEFAULT_ROLE


def get_exclusion_reason(speaker: str) -> str:
    return EXCLUDED_ROLES.get(infer_role(speaker), "")
