"""Pins the seeded text, naming rates and images, and the manifest that each corpus reader builds."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from infantsim.cli.main import main
from infantsim.io.atomic import compute_digest
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.materials.corpus.transcripts import read_transcripts
from infantsim.materials.language import load_language
from infantsim.materials.objects import compute_activity_weights, load_naming_rates
from infantsim.materials.pictures import scene
from infantsim.materials.pictures.coco import read_captions
from infantsim.materials.pictures.dataset_reader import read_image_dataset
from infantsim.seeds import generator
from support.corpus_files import (
    format_chat,
    format_rttm,
    format_textgrid,
    write_elan,
    write_noise,
    write_text,
)
from support.pinning import assert_pinned

SAMPLING_CASES = {
    "child": {"register": "child", "age_months": 12},
    "older_diverse": {"register": "child", "age_months": 30, "diversity": 2.5},
    "meal": {"register": "child", "age_months": 6, "activity": "meal", "diversity": 0.5},
    "adult": {"register": "adult", "age_months": 12},
    "storybook": {"register": "storybook", "age_months": 24, "naming": ("dog",)},
    "one_keyword": {"register": "child", "age_months": 12, "naming": ("egg",)},
    "three_keywords": {"register": "child", "age_months": 12, "naming": ("milk", "ball", "sock")},
}
WORD_INTERVALS = [(0, 1, ""), (1, 1.5, "the"), (1.5, 2, "bébé"), (2, 5, "sp"), (5, 6, "null")]
CHAT_TEXT = format_chat(
    "*MOT:\tlook &=gasp , a doggie [: dog] ! |1000_2500|",
    "*CHI:\tba . |3000_3500|",
    "*FAT:\txxx ice+cream ? |4000_5000|",
    "%add:\tMOT",
    "*BRO:\tuntimed .",
    "*FAT:\t&=laughs . |5000_6000|",
    "*TEL:\tthe news . |7000_8000|",
)
CORPUS_FILES = {
    "day.TextGrid": format_textgrid(
        {
            "Ann - phrase": [(1.1, 2, "The baby!")],
            "Ann - words": WORD_INTERVALS,
            "Ann - phones": [(1, 1.2, "DH"), (1.2, 1.5, "@"), (2, 5, "sil")],
            "CHI_word": [(4, 5, "ba")],
            "object": [(1, 2, "baby")],
            "notes": [(0, 9, "loud")],
        }
    ),
    "day.cha": CHAT_TEXT,
    "day.its": """<ITS fileName="day"><ChildInfo dob="2020-01-01" chronologicalAge="P6M" />
<Recording startClockTime="2020-07-16T07:00:00Z"><Segment spkr="TVN" startTime="PT0.00S" endTime="PT1.00S" />
<Segment spkr="FAN" startTime="PT1.00S" endTime="PT2.50S" />
<Segment spkr="CHN" startTime="PT2.50S" endTime="PT5.00S" /></Recording></ITS>""",
    "day.rttm": format_rttm((3, 1, "FEM"), (1, 1.5, "CHI"), (1, 4, "SPEECH"), (4, 1, "KCHI"), (3, 1, "FEM"))
    + format_rttm((6, 0.01, "MAL"), (9, 1.03, "MAL")),
    "1-2.trans.txt": "day CHAPTER ONE\n",
    "day.lab": "look  here\n",
    "nouns.csv": "recording_id,onset,offset,speaker,global_basic_level,object_present,month\n"
    "day,1000,2500,MOT,dog,y,6\nday,1000,2500,MOT,teddy+bear,n,6\nday,3000,4000,FAT,NA,y,6\n"
    "day,5000,6000,CHI,ball,y,6\n",
    "manifest.csv": "file,speaker,text,object,attended,split,start_s,end_s,age_months,note\n"
    "DAY.WAV,Ann,a  ball,Ball;cup,Yes,train,0,1,7,=x\nday.wav,ANN,,ball,no,test,1,2,,\n",
    "alignments.csv": "utterance,speaker,tier,start_s,end_s,label\n"
    "day,ann,word,1,2,hi\nday,ann,phone,1,1.5,h\nday,ann,word,4,5,there\n",
    "gold.csv": "id,filename,voice,correct,type,subtype,transcription\n7,day,v1,1.0,order,Noun,a dog\n",
    "day.eaf": {"FA1": [(1000, 2000, "oh &=gasps a <big dog> [!].", "T"), (3000, 4000, "0.", "C")]}
    | {"CHI": [(2000, 3000, "0.")]},
}


def project_pixels(image):
    """Return four seeded weighted means, which depend on every pixel and on its position."""
    return (np.random.default_rng(0).dirichlet(np.full(image.size, 0.02), 4) @ image.ravel()).tolist()


def summarize_items(items):
    return {"count": len(items), "first": items[0], "digest": compute_digest(items)}


@pytest.mark.parametrize("code", ["en", "fr"])
def test_language_output_matches_pin(code):
    language = load_language(code)
    excluded_objects = frozenset(list(load_naming_rates("seedlings"))[:40])
    actual = {"digest": language.digest}
    for case, options in SAMPLING_CASES.items():
        rng = generator("pinned text", case)
        utterances = [tuple(language.say(rng, avoid=excluded_objects, **options)) for _ in range(150)]
        actual[case] = summarize_items(utterances) | {"next_integer": rng.integers(1 << 30)}
    actual["carriers"] = summarize_items(language.test_sentences("egg") + language.test_sentences("pants"))
    actual["prose"] = summarize_items(language.test_prose())
    actual["minimal_pairs"] = summarize_items(language.minimal_pairs())
    actual["word_frequencies"] = summarize_items(list(language.estimate_word_frequencies().items()))
    actual["namings"] = language.find_namings(
        ["A sweet potato, eggs", "l'œuf"], ["potato", "sweet potato", "egg"]
    )
    assert_pinned(f"language_{code}", actual)


def test_naming_rates_match_pin():
    actual = {
        name: summarize_items(list(load_naming_rates(name).items())) for name in ("seedlings", "mealtime")
    }
    actual["activity_weights"] = {
        name: compute_activity_weights(name) for name in ("dog", "Ice_cream", "wug")
    }
    assert_pinned("naming_rates", actual)


def test_procedural_images_match_pin():
    actual = []
    for index, fixated in enumerate([[], ["ball"], ["dog"], ["cup", "wug"], ["egg", "car", "book"]]):
        for held_out in (False, True):
            rng = generator("pinned image", index)
            image = scene(rng, fixated, ["sock", "milk"], held_out=held_out)
            actual.append([*project_pixels(image), rng.integers(1 << 30)])
    assert_pinned("procedural_images", actual, abs_tolerance=0.05)


def test_image_datasets_match_pin(tmp_path):
    names = [f"{name}/{index}.ppm" for name in ("ball", "dog") for index in range(7)]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(50, 60, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / name)
    write_text(tmp_path / "index.csv", "file,object\n" + "".join(f"{name},{name[:-6]}\n" for name in names))
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    coco = {
        "images": images,
        "categories": [{"id": 0, "name": "Ball"}, {"id": 1, "name": "dog"}],
        "annotations": [
            {"image_id": index // 2, "category_id": index % 2, "bbox": [1, 2, 14 + index, 30]}
            | {"caption": f"A  ball {index}"}
            for index in range(28)
        ],
    }
    coco_path = write_text(tmp_path / "instances.json", json.dumps(coco))
    actual = {"captions": summarize_items(read_captions(coco_path))}
    for case, dataset in [
        ("table", read_image_dataset(tmp_path)),
        ("coco_boxes", read_image_dataset(coco_path)),
        ("coco_uncropped", read_image_dataset(coco_path, uncropped=True)),
    ]:
        actual[case] = {
            "digest": dataset.digest,
            "splits": [str(dataset.training_indices), str(dataset.test_indices)],
            "train_image": project_pixels(dataset.render_training_image(generator("pinned crop"), [0, 2, 3])),
            "test_image": project_pixels(dataset.get_test_image("dog", 3)),
        }
    assert_pinned("image_datasets", actual, abs_tolerance=0.05)


def test_corpus_manifests_match_pin(tmp_path):
    actual = {}
    for name, content in CORPUS_FILES.items():
        directory = tmp_path / name.replace(".", "_")
        write_noise(directory / "day.wav", rate_hz=8000)
        (write_elan if name.endswith(".eaf") else write_text)(directory / name, content)
        manifest = read_manifest(directory)
        output_path = tmp_path / "output.csv"
        assert CliRunner().invoke(main, ["corpus", str(directory), "--out", str(output_path)]).exit_code == 0
        with output_path.open(encoding="utf-8", newline="") as file:
            rows = ["|".join(row) for row in csv.reader(file)]
        clips = manifest.load_clips()
        actual[name] = {
            "digest": manifest.digest,
            "rows": rows,
            "clip_lengths": clips.lengths,
            "intervals": compute_digest([clips.words(0), clips.phones(0)]),
            "samples": clips.audio(0)[1000:1002].astype(float),
        }
    write_text(tmp_path / "text" / "a.cha", CHAT_TEXT)
    write_text(tmp_path / "text" / "b.txt", "Mother: Hi, Mr. Bear. Come here!\nChild: ba\nAunt Jo: hello\n")
    actual["transcripts"] = read_transcripts(tmp_path / "text").digest
    assert_pinned("corpus_manifests", actual, abs_tolerance=2e-3)
