"""The files of a corpus directory that contributed nothing, with the reasons."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from infantsim.formatting import format_count, format_list


@dataclass(frozen=True)
class SkippedFiles:
    names_by_reason: dict[str, list[str]] = field(default_factory=dict)
    """Paths relative to the corpus. A directory stands for its files if all are skipped for that reason."""
    file_count: int = 0

    def format_note(self) -> str:
        """Return one sentence for a study's notes, or an empty string if every file was used."""
        if not self.file_count:
            return ""
        names = format_list(name for names in self.names_by_reason.values() for name in names)
        files = format_count(self.file_count, "file")
        return f"Skipped {files} of the corpus ({names}); infantsim corpus lists them with the reasons."


def group_skipped_files(directory: Path, files: Sequence[Path], reasons: Mapping[Path, str]) -> SkippedFiles:
    """Group the keys of `reasons`, which are among the `files` under `directory`."""
    if not reasons:
        return SkippedFiles()
    parts_by_file = {file: file.relative_to(directory).parts for file in files}
    reason_counts: dict[tuple[str, ...], Counter[str | None]] = defaultdict(Counter)
    for file, parts in parts_by_file.items():
        for length in range(1, len(parts)):
            reason_counts[parts[:length]][reasons.get(file)] += 1
    names_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for file in filter(reasons.__contains__, files):
        parts, reason = parts_by_file[file], reasons[file]
        name = "/".join(parts)
        for length in range(1, len(parts)):
            counts = reason_counts[parts[:length]]
            if len(counts) == 1 and counts[reason] > 3:
                name = f"{'/'.join(parts[:length])}/ ({counts[reason]:,} files)"
                break
        names_by_reason[reason][name] = None
    return SkippedFiles({reason: list(names) for reason, names in names_by_reason.items()}, len(reasons))
