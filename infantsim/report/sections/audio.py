"""The section with audio samples of the learner's input."""

import base64
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infantsim.config.specs import DEFAULT_CONDITION
from infantsim.formatting import format_list
from infantsim.report.audio_samples import AudioSample, read_audio_samples
from infantsim.report.elements import Section
from infantsim.report.plots import style
from infantsim.units import SAMPLE_RATE_HZ

WINDOW_SAMPLES, HOP_SAMPLES = 320, 160
WHITE_DB, BLACK_DB = -105, -45
"""Spectrogram levels, in power per Hz relative to full scale."""
MAX_UTTERANCES = 16
ROW_IN, SPECTROGRAM_IN, AXES_WIDTH_IN = 0.29, 1.0, style.WIDE_IN - 0.7
LEFT_IN, BOTTOM_IN = 0.5, 0.35
CAPTION = (
    "Excerpts of infant 0's input after its hearing filter, all at the same gain. Bars mark words (blue: "
    "child-directed; orange: adult-directed), and green marks attention to an object. The learner receives no text."
)


def build_audio_sections(
    output_directory: Path, report_audio: str, figures: style.FigureCollection
) -> list[Section]:
    samples, notes = read_audio_samples(output_directory, report_audio)
    section = Section("Audio samples", [CAPTION, *notes] if samples else notes, max_expanded_figures=2)
    for sample in samples:
        suffix = (
            ""
            if sample.conditions == [DEFAULT_CONDITION]
            else f" in {format_list(sample.conditions, 3, '; ')}"
        )
        figure = figures.add_figure(f"Day {sample.day}{suffix}", partial(_draw_sample, sample=sample))
        section.figures.append(replace(figure, flac_base64=base64.b64encode(sample.flac).decode()))
    return [section] if section.paragraphs else []


def _draw_sample(title: str, sample: AudioSample) -> Figure:
    audio, row_count = sample.decode_audio(), min(max(len(sample.utterances), 1), MAX_UTTERANCES)
    duration_s, labels_bottom_in = len(audio) / SAMPLE_RATE_HZ, BOTTOM_IN + SPECTROGRAM_IN + style.MARGIN_IN
    figure = style.create_figure(title, style.WIDE_IN, labels_bottom_in + ROW_IN * row_count)
    labels = style.add_axes(figure, LEFT_IN, labels_bottom_in, AXES_WIDTH_IN, ROW_IN * row_count)
    spectrogram = style.add_axes(figure, LEFT_IN, BOTTOM_IN, AXES_WIDTH_IN, SPECTROGRAM_IN)
    window: dict[str, Any] = {
        "NFFT": WINDOW_SAMPLES,
        "noverlap": WINDOW_SAMPLES - HOP_SAMPLES,
        "Fs": SAMPLE_RATE_HZ,
    }
    with np.errstate(divide="ignore"):
        spectrogram.specgram(
            np.pad(audio, (0, WINDOW_SAMPLES)), cmap="Greys", vmin=WHITE_DB, vmax=BLACK_DB, **window
        )
    spectrogram.set(xlim=(0, duration_s), ylabel="kHz")
    spectrogram.xaxis.set_major_formatter("{x:g} s")
    spectrogram.set_yticks([0, 4000, 8000], ["0", "4", "8"])
    labels.set(xlim=(0, duration_s), ylim=(row_count, 0))
    labels.set_axis_off()
    _draw_labels(labels, sample, duration_s)
    return figure


def _draw_labels(axes: Axes, sample: AudioSample, duration_s: float) -> None:
    """Draw each utterance in a separate row, so that labels cannot overlap."""
    for y, utterance in enumerate(sample.utterances[:MAX_UTTERANCES]):
        spans = [
            (start_s, end_s - start_s) for start_s, end_s in utterance["words_s"] or [utterance["span_s"]]
        ]
        color = style.REGISTER_COLORS.get(utterance["register"], style.REGISTER_COLORS["adult"])
        axes.broken_barh(spans, (y + 0.68, 0.2), facecolor=color, edgecolor="white", linewidth=0.8)
        text = f"{utterance['speaker']}: “{utterance['text']}”"
        if utterance["attended"]:
            start_s, end_s = utterance["attention_s"]
            axes.broken_barh(
                [(start_s, end_s - start_s)], (y + 0.04, 0.92), facecolor=style.COLORS[2], alpha=0.15
            )
            text += f" [attending to {utterance['attended'].replace(';', ', ')}]"
        line, _, overflow = style.wrap_text(text, AXES_WIDTH_IN - 0.2).partition("\n")
        start_s, end_s = np.clip(utterance["span_s"], 0, duration_s)
        length_s = duration_s * style.CHARACTER_IN * (len(line) + 1) / AXES_WIDTH_IN
        fits = start_s + length_s <= duration_s
        x_s = start_s if fits else min(max(end_s, length_s), duration_s)
        axes.text(x_s, y + 0.55, line + "…" * bool(overflow), ha="left" if fits else "right")
