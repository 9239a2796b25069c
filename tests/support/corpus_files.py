"""Builds small corpus files in the formats that annotation tools produce."""

import numpy as np
import pympi
import soundfile


def write_noise(path, duration_s=10.0, seed=0, rate_hz=16_000):
    """Write white noise, so that all intervals are distinguishable. Return the samples as stored."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).integers(-3000, 3000, round(duration_s * rate_hz), np.int16)
    soundfile.write(path, samples, rate_hz)
    return samples.astype(np.float32) / 32768


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def format_textgrid(tiers, end_s=10):
    """Format a short-form TextGrid from a mapping of tier name to (start_s, end_s, label) intervals."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, end_s, "<exists>", len(tiers)]
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, end_s, len(intervals)]
        lines += [cell for start, end, label in intervals for cell in (start, end, f'"{label}"')]
    return "\n".join(map(str, lines)) + "\n"


def format_chat(*lines, age="0;06.15", media="day"):
    """Format a CHAT transcript. Write time bullets in `lines` as |1000_2000|."""
    headers = [
        "@UTF8",
        "@Begin",
        "@Participants:\tCHI Target_Child, MOT Mother, FAT Father, BRO Brother, TEL Media",
        f"@ID:\teng|lab|CHI|{age}||||Target_Child|||",
        f"@Media:\t{media}, audio",
    ]
    return "\n".join([*headers, *(line.replace("|", "\x15") for line in lines), "@End"]) + "\n"


def write_elan(path, tiers, media="day.wav", origin_ms=None):
    """Write an ELAN file from a mapping of tier name to (start_ms, end_ms, label[, ACLEW addressee])."""
    eaf = pympi.Eaf()
    eaf.add_linked_file(f"file:///Users/ann/{media}", f"../../{media}", "audio/x-wav", origin_ms)
    eaf.add_linguistic_type("XDS", "Symbolic_Association", timealignable=False)
    for name, annotations in tiers.items():
        eaf.add_tier(name)
        eaf.add_tier(f"xds@{name}", "XDS", parent=name)
        for start, end, label, *addressees in annotations:
            eaf.add_annotation(name, start, end, label)
            for code in addressees:
                eaf.add_ref_annotation(f"xds@{name}", name, start + 1, code)
    eaf.to_file(str(path))
    return path


def format_rttm(*segments, name="day"):
    return "".join(
        f"SPEAKER {name} 1 {onset_s} {duration_s} <NA> <NA> {speaker} <NA> <NA>\n"
        for onset_s, duration_s, speaker in segments
    )
