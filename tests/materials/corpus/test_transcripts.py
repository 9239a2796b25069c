import pytest

from infantsim.materials.corpus.transcripts import read_transcripts
from infantsim.settings import InputError
from support.corpus_files import format_chat, write_text


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ("&-um look &+do at <the big> [//] the doggie [: dog] 0is [* m] .", "look at the dog."),
        ("(be)cause it's ice+cream , Santa_Claus &=laughs ?", "because it's ice cream, Santa Claus?"),
        (
            "+< no: ‡ ba^nana@c (1.5) hola@s:spa [=! sings] &*FAT:yeah +//? [+ imit] |10_20|",
            "no, banana hola?",
        ),
        (
            "\x02\x01very\x02\x02 ba# bayit (1:05.2) [^ he left] good@s:eng&spa [# 2.4] !",
            "very ba bayit good!",
        ),
        ("⌈2 °so↑fter° ⌉2 ↫s-s↫say xxx →", "softer say."),
    ],
)
def test_chat_markup_is_removed_from_text(tmp_path, annotation, expected):
    (line,) = read_transcripts(write_text(tmp_path / "a.cha", format_chat(f"*MOT:\t{annotation}"))).lines
    assert line.text == expected


def test_transcripts_exclude_child_speech_and_keep_metadata(tmp_path):
    lines = ["*CHI:\tba .", "*BRO:\tmine !", "*TEL:\tnews .", "*FAT:\ttaxes .", "%add:\tMOT", "*MOT:\twww ."]
    write_text(tmp_path / "a.cha", format_chat(*lines, age="1;02."))
    write_text(
        tmp_path / "b.txt",
        "Mother: Hi, Mr. Bear. Come here!\r\nChild: ba\r\n\r\nAunt Jo: hello\r\n",
        "utf-16",
    )
    write_text(tmp_path / "0README.txt", "About these files.")
    assert [
        (line.text, line.role, line.age_months, line.register, line.line_number)
        for line in read_transcripts(tmp_path).lines
    ] == [
        ("mine!", "sibling", 14, "child", 7),
        ("taxes.", "father", 14, "adult", 9),
        ("Hi, Mr. Bear.", "mother", None, "child", 1),
        ("Come here!", "mother", None, "child", 1),
        ("hello", "visitor", None, "child", 4),
    ]


def test_transcript_digest_depends_on_normalized_text(tmp_path):
    digests = [
        read_transcripts(write_text(tmp_path / "a.txt", text)).digest
        for text in ("a cat", "a dog", "a  cat\n")
    ]
    assert digests[0] == digests[2] != digests[1]


def test_transcript_with_only_child_speech_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no speech by anyone other than the target child"):
        read_transcripts(write_text(tmp_path / "a.cha", format_chat("*CHI:\tba .")))


@pytest.mark.parametrize(
    "text",
    [
        "FA1\tFA1\t2000\t3500\t1500\there it is.\nxds@FA1\tFA1\t2000\t3500\t1500\tT\n",
        "1.0\t2.5\tnice dog\n",
        "0 16000 A red ball.\n",
        "1\n00:00:01,000 --> 00:00:02,000\nnice dog\n",
        "[00:01] nice dog\n",
        "ann-001 nice dog\n",
        '"FA1","FA1",2000,3500,"nice dog"\n',
    ],
)
def test_export_with_times_is_not_read_as_plain_text(tmp_path, text):
    with pytest.raises(InputError, match="has times, IDs or table cells"):
        read_transcripts(write_text(tmp_path / "a.txt", text))


def test_text_export_of_chat_file_is_skipped(tmp_path):
    write_text(tmp_path / "a.cha", format_chat("*MOT:\thello ."))
    write_text(tmp_path / "a.txt", "hello")
    transcripts = read_transcripts(tmp_path)
    assert [line.text for line in transcripts.lines] == ["hello."]
    assert "(a.txt)" in transcripts.skipped_files.format_note()


def test_childes_db_ambiguous_age_requires_unit(tmp_path):
    def read_age_months(column):
        path = write_text(tmp_path / f"{column}.csv", f"gloss,speaker_code,{column}\nhello,MOT,182.625\n")
        return read_transcripts(path).lines[0].age_months

    assert read_age_months("target_child_age_days") == 6
    assert read_age_months("target_child_age_months") == 182.625
    with pytest.raises(InputError, match="may be months or days"):
        read_age_months("target_child_age")


@pytest.mark.parametrize("age", ["12", "365.25"])
def test_childes_db_table_provides_roles_ages_and_sentences(tmp_path, age):
    text = f"""id,speaker_id,gloss,type,language,speaker_code,speaker_role,target_child_age
1,7,where is xxx Santa_Claus,question,eng,MOT,Mother,{age}
2,9,ball,declarative,eng,CHI,Target_Child,{age}
3,8,NA,declarative,eng,FAT,Father,{age}
4,6,total,declarative,eng,SIS,Sister,NA
"""
    lines = read_transcripts(write_text(tmp_path / "utterances.csv", text)).lines
    assert [(line.text, line.role, line.age_months, line.languages) for line in lines] == [
        ("where is Santa Claus?", "mother", 12, ("eng",)),
        ("total.", "sibling", None, ("eng",)),
    ]
