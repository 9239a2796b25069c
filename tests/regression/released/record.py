"""Records the outputs of the installed release as `<version>.tar.xz` in this directory."""

import json
import shutil
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import learner_outputs
import numpy as np

import infantsim
from infantsim.registry import LearnerRef

OUTPUT_PROBE = f"{learner_outputs.__file__}:Answers"
SCENARIO = """\
infants = 1
ages_months = [0, 0.25]
probes = ["word_recognition"]

[probe.word_recognition]
talkers = 2

[environment]
objects = 6
sample = 0.01
naming_scale = 10
bank_hours = 0.5

[conditions.listener]
"learner.id" = "listener"
"learner.precision" = "float32"

[conditions.cm]
"learner.id" = "cm"
"learner.codes" = 16
"""
LEARNER_VARIANTS = [
    ("listener", {}, True),
    *((name, {"size": size}, False) for name in ("apc", "cpc", "crnn") for size in ("small", "published")),
    ("cpc", {"input": "waveform"}, False),
    ("stela", {"represent_units": True}, False),
    *(("crnn", {"variant": variant}, False) for variant in ("no_autoencoder", "no_bottleneck", "prediction")),
    *(("vgs", {"self_supervision": loss}, True) for loss in ("none", "predictive", "masked")),
    *(
        ("vgs", {"speech_encoder": name}, True)
        for name in ("recurrent", "recurrent_attention", "transformer")
    ),
    *((name, {}, False) for name in ("developmental", "masked_prediction", "unit_lm", "instance_memory")),
    ("cpc", {"categories": 8}, False),
    *((name, {}, True) for name in ("video_vgs", "visual_tags", "transcript_vgs")),
]


def record_study(directory):
    scenario_path, study = directory / "study.toml", directory / "runs" / "study"
    scenario_path.write_text(SCENARIO, "utf-8")
    infantsim.run(scenario_path, study, workers=1)

    study_copy = shutil.copytree(study, study.with_name("copy"))
    scores = infantsim.probe(study_copy, [OUTPUT_PROBE], workers=1).scores
    scores[scores["probe"] == "Answers"].to_csv(directory / "probed.csv", index=False)

    for derived_directory in (study_copy, study / "figures", study / "comparisons"):
        shutil.rmtree(derived_directory)
    (study / "report.html").unlink()
    manifest_path = study / "study.json"
    manifest_path.write_text(manifest_path.read_text("utf-8").replace(str(directory), "/elsewhere"), "utf-8")


def record_learners(directory):
    records, projections = [], {}
    for index, (learner_id, table, has_images) in enumerate(LEARNER_VARIANTS):
        component = LearnerRef(learner_id)
        settings = component.settings_type.from_table(table)
        learner = component.load_class()(
            settings, learner_outputs.make_observation_space(has_images), 0, "cpu"
        )
        summary = learner_outputs.summarize_state(learner.weights())
        learner.load_weights(learner_outputs.sample_state(summary, np.random.RandomState(0)))
        outputs = learner_outputs.project_outputs(learner, has_images)
        projections |= {f"{index} {name}": values for name, values in outputs.items()}
        record = {"id": learner_id, "version": component.version, "settings": settings.model_dump()}
        records.append(record | {"sees": has_images, "weights": summary})
    (directory / "outlines.json").write_text(json.dumps(records), "utf-8")
    np.savez(directory / "answers.npz", **projections)


def strip_metadata(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        record_learners(Path(temporary_directory))
        record_study(Path(temporary_directory))
        with tarfile.open(
            Path(__file__).with_name(f"{metadata.version('infantsim')}.tar.xz"), "x:xz"
        ) as archive:
            archive.add(temporary_directory, ".", filter=strip_metadata)
