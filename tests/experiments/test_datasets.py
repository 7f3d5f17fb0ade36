import av
import numpy as np
import pytest
import torch

from speechkit.audio.excerpts import read_excerpt
from speechkit.audio.reading import read_audio
from speechkit.errors import AudioError, DataError
from speechkit.experiments.data.datasets import Dataset, read_transcripts
from speechkit.experiments.worker import read_samples
from tests.experiments.conftest import write_jsonl, write_wav

TSV = 'client_id\tpath\tsentence\tlocale\nann\ta.wav\tHe said, "no\ten\nbob\tb c.wav\t\tde\n'
CSV = 'client_id,path,sentence,locale\nann,a.wav,"He said, ""no",en\nbob,b c.wav,,de\n'


def summary(source, **options):
    return [
        (it.id, it.path and it.path.name, it.text, it.speaker, it.language)
        for it in Dataset(source, **options)
    ]


@pytest.mark.parametrize(
    "contents",
    [
        TSV,
        CSV,
        "\ufeff" + TSV.replace("\n", "\r\n"),
        "My test set\nexported today,,\n\n" + CSV.replace("\nbob", "\n,,,\n\nbob"),
        "sep=;\n" + CSV.replace(",", ";").replace("said;", "said,"),
        CSV.replace("client_id,path,sentence", '"Client ID", PATH ,Sentence'),
        TSV.replace('He said, "no', '"He said, ""no"'),
    ],
)
def test_tables_as_people_save_them(tmp_path, contents):
    write_wav(tmp_path / "clips/a.wav", torch.zeros(10))
    (tmp_path / "test.csv").write_bytes(contents.encode())
    assert summary(tmp_path / "test.csv") == [
        ("a.wav", "a.wav", 'He said, "no', "ann", "en"),
        ("b c.wav", "b c.wav", "", "bob", "de"),
    ]
    assert next(iter(Dataset(tmp_path / "test.csv"))).path == tmp_path / "clips/a.wav"


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", "path,text\na.wav,one, two\n", "line 2: it has 3 cells"),
        ("a.csv", 'path,text\na.wav,"one\nb.wav,two\n', "line 2: a quotation mark"),
        ("a.tsv", 'path\ttext\tlang\na.wav\t"one\ntwo"\ten\n', "line 2: .* line break"),
        ("a.csv", "a.wav,one\n", "no header"),
        ("a.csv", "path,text\na.wav,x\na.wav,y\n", "a.wav stands twice"),
        ("a.csv", "path,text\n", "no utterances"),
        ("a.csv", "path,text\n".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"audio": "a.wav"}\n{"audio":\n', "line 2: expected one whole JSON"),
        ("a.jsonl", '{"audio": "a.wav", "offset": "soon"}', "line 1: the start must be a number"),
        ("a.jsonl", '{"text": "x"}', "names no audio"),
        ("wav.scp", "a sox a.wav -t wav - |\n", "piped command, which is never run"),
    ],
)
def test_a_fault_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    with pytest.raises(DataError, match=message):
        summary(tmp_path / name)


def test_kaldi_with_a_tab_a_lone_id_and_a_segment_to_the_end(tmp_path):
    whole = read_audio(write_wav(tmp_path / "audio/r.wav", torch.randn(48_000) / 9))
    folder = tmp_path / "data/test"
    folder.mkdir(parents=True)
    files = {"wav.scp": "r audio/r.wav\n", "segments": "b r 1.5 -1\na r 0.25 1\n", "text": "a\tone two\nb\n"}
    for name, contents in (files | {"utt2spk": "a x\nb y\n", "hotwords": "a New York, Oslo\n"}).items():
        (folder / name).write_text(contents)
    assert summary(folder) == [("b", "r.wav", "", "y", None), ("a", "r.wav", "one two", "x", None)]
    late, early = Dataset(folder)
    assert early.hotwords == {"New York": 1, "Oslo": 1}
    assert torch.equal(read_samples(late), whole[24_000:]) and torch.equal(
        read_samples(early), whole[4000:16_000]
    )
    (folder / "text").write_text("a\nb\nc lost\n")
    with pytest.raises(DataError, match="c has no audio"):
        summary(folder)


def test_folders(tmp_path):
    for name in ("7/1/7-1-0.flac", "x/b.WAV", "x/b.mp3", "a.wav", "._a.wav"):
        write_wav(tmp_path / name, torch.zeros(10))
    (tmp_path / "7/1/7-1.trans.txt").write_text("7-1-0 ONE\n7-1-1 GONE\n")
    (tmp_path / "a.txt").write_text("\ufefftwo\r\nlines\r\n")
    (tmp_path / "x/loop").symlink_to(tmp_path)
    assert [row[:4] for row in summary(tmp_path)] == [
        ("a", "a.wav", "two lines", None),
        ("7-1-0", "7-1-0.flac", "ONE", "7"),
        ("7-1-1", "7-1-1.flac", "GONE", "7"),
        ("x/b.WAV", "b.WAV", None, None),
        ("x/b.mp3", "b.mp3", None, None),
    ]


def test_nemos_duration_cuts_only_beside_an_offset(tmp_path):
    lines = [
        {"audio_filepath": "r.wav", "duration": 1},
        {"audio_filepath": "r.wav", "offset": 2, "duration": 1},
    ]
    items = list(Dataset(write_jsonl(tmp_path / "m.json", lines)))
    assert [(it.id, it.start, it.end) for it in items] == [("r.wav", None, None), ("r.wav@2", 2, 3)]


@pytest.mark.parametrize(
    ("suffix", "rate"), [("flac", 16_000), ("flac", 44_100), ("mp3", 44_100), ("wav", 8000)]
)
def test_an_excerpt_is_that_stretch_of_the_whole(tmp_path, suffix, rate):
    path, times = tmp_path / f"r.{suffix}", np.arange(rate * 6) / rate
    frame = av.AudioFrame.from_ndarray(np.sin(200 * times**2)[None].astype("float32") / 4, "flt", "mono")
    frame.sample_rate = rate
    with av.open(str(path), "w") as container:
        stream = container.add_stream({"wav": "pcm_s16le"}.get(suffix, suffix), rate, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    whole = read_audio(path)
    for start, end in [(0, 1), (3.25, 4.5), (5, 9)]:
        expected = whole[int(start * 16_000) : int(end * 16_000)]
        torch.testing.assert_close(read_excerpt(path, start, end), expected, atol=0.03, rtol=0)
    with pytest.raises(AudioError, match="past the recording's end"):
        read_excerpt(path, 7, 8)


def test_python_items_of_every_form(sample_path, sample):
    class Decoder:  # as datasets 4 gives them
        def get_all_samples(self):
            return type("Samples", (), {"data": sample[None], "sample_rate": 16_000})

    forms = [
        {"array": sample.numpy(), "sampling_rate": 16_000},
        {"bytes": sample_path.read_bytes(), "path": "x"},
        Decoder(),
    ]
    items = list(Dataset([sample_path, (sample, "text"), *({"audio": it, "file": "no.wav"} for it in forms)]))
    assert all(torch.equal(read_samples(item), sample) for item in items)
    assert [item.id for item in items] == [str(sample_path), "1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("text", "a one two\r\n\r\nb\r\n"),
        ("r.trn", "one two (a)\n (b)\n"),
        ("r.csv", "ID;Text\na;one two\nb;\n"),
        ("r.tsv", 'a\tone two\t["two"]\nb\t\t[]\n'),
    ],
)
def test_transcripts(tmp_path, name, contents):
    (tmp_path / name).write_text(contents)
    assert [(it.id, it.text) for it in read_transcripts(tmp_path / name)] == [("a", "one two"), ("b", "")]


@pytest.mark.parametrize(
    "contents",
    [
        "a.wav New York, Oslo\n",
        'My lists\n\na.wav\tthe text\t["Oslo"]\t"[""New York"", ""Oslo""]"\r\n',
        '"a.wav";"New York, Oslo"\n',
        'Hotwords,Remarks,ID\n"New York; Oslo",checked,a.wav\n',
    ],
)
def test_hotword_lists_as_people_save_them(tmp_path, contents):
    (tmp_path / "lists").write_text(contents)
    items = Dataset(
        [{"id": key, "audio": "x"} for key in ("a.wav", "b.wav")], hotword_lists=str(tmp_path / "lists")
    )
    assert [item.hotwords for item in items] == [{"New York": 1, "Oslo": 1}, None]
