import wave

import av
import numpy as np
import pytest
import torch

from speechkit.audio.reading import read_audio
from speechkit.errors import AudioError


def tone(rate, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def assert_is_the_tone(samples):
    assert samples.dtype == torch.float32
    assert len(samples) == 16_000
    assert np.abs(samples.numpy() - tone(16_000))[100:-100].max() < 0.01


def write_wav(path, channels, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((np.stack(channels, 1) * 32767).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("gains", [[1], [1, 1], [0, 1], [1, -1], [0] * 9 + [1]])
def test_any_rate_and_channels_from_an_array_or_a_file(tmp_path, rate, gains):
    channels = [gain * tone(rate) for gain in gains]
    assert_is_the_tone(read_audio(np.stack(channels), rate))
    assert_is_the_tone(read_audio(np.stack(channels, 1), rate))
    assert_is_the_tone(read_audio(write_wav(tmp_path / "a.wav", channels, rate)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (x * 2**15).astype(np.int16),
        lambda x: (x * 2**15).astype(np.int64),
        lambda x: (x * 2**31).astype(np.int32),
        lambda x: (x * 128 + 128).astype(np.uint8),
        lambda x: x.astype(np.float64),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).bfloat16(),
    ],
)
def test_sample_types(convert):
    assert_is_the_tone(read_audio(convert(tone(16_000))))


def test_a_quiet_speaker_on_a_channel_of_their_own_is_kept():
    loud, quiet = np.pad(tone(16_000), (0, 16_000)), np.pad(tone(16_000), (16_000, 0)) / 20
    np.testing.assert_allclose(read_audio(np.stack([loud, quiet])), (loud + quiet) / 2, atol=1e-6)


def test_floats_on_an_integer_scale_are_brought_into_range():
    assert_is_the_tone(read_audio(tone(16_000) * 32768) / 2)


def test_joined_mp3s_of_different_rates_are_read_whole(tmp_path):
    for rate in (16_000, 22_050):
        with av.open(
            str(tmp_path / f"{rate}.mp3"), "w", options={"id3v2_version": "0", "write_xing": "0"}
        ) as out:
            stream = out.add_stream("mp3", rate=rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(tone(rate, 2)[None], format="fltp", layout="mono")
            frame.sample_rate = rate
            out.mux(stream.encode(frame) + stream.encode(None))
    joined = tmp_path / "joined.mp3"
    joined.write_bytes((tmp_path / "16000.mp3").read_bytes() + (tmp_path / "22050.mp3").read_bytes())
    assert len(read_audio(joined)) / 16_000 == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (np.array([0.0, np.nan]), "NaN"),
        (np.array([0.0, -np.inf]), "infinity"),
        (np.zeros((2, 2, 100)), "samples by up to 64 channels"),
        (np.zeros((80, 3000)), "samples by up to 64 channels"),
        (np.zeros(9, complex), "array of complex128"),
        (None, "not NoneType"),
    ],
)
def test_bad_arrays(audio, cause):
    with pytest.raises(AudioError, match=cause):
        read_audio(audio)


def test_bad_files(tmp_path, sample_path):
    flac = sample_path.read_bytes()
    contents = {
        "empty": b"",
        "text": b"hello " * 99,
        "cut": flac[:50_000],
        "holed": flac[:30_000] + flac[60_000:],
    }
    for name, content in contents.items():
        (tmp_path / f"{name}.flac").write_bytes(content)
    causes = {
        "missing": "No such file",
        "empty": "is empty",
        "text": "corrupt",
        "cut": "corrupt",
        "holed": "corrupt",
    }
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=cause):
            read_audio(tmp_path / f"{name}.flac")
    with pytest.raises(AudioError, match="directory"):
        read_audio(tmp_path)


def test_an_m4a_cut_short_is_refused(tmp_path):
    path = tmp_path / "a.m4a"
    with av.open(str(path), "w", options={"movflags": "faststart"}) as out:
        stream = out.add_stream("aac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(16_000, 9)[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = 16_000, 0
        out.mux(stream.encode(frame) + stream.encode(None))
    assert len(read_audio(path)) / 16_000 == pytest.approx(9, abs=0.1)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(AudioError, match="corrupt"):
        read_audio(path)


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_whose_writer_could_not_fill_in_its_size(tmp_path, size):
    path = write_wav(tmp_path / "a.wav", [tone(16_000)], 16_000)
    content = path.read_bytes()
    path.write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    assert_is_the_tone(read_audio(path))


def test_a_playlist_cannot_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "other.wav", [tone(16_000)], 16_000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError):
        read_audio("list.wav")


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_wav(tmp_path / "a.wav", [tone(16_000)], 16_000)
    head, data, samples = path.read_bytes().partition(b"data")
    path.write_bytes(head + b"LIST\x12\0\0\0INFOINAM\x06\0\0\0caf\xe9\xff\0" + data + samples)
    assert_is_the_tone(read_audio(path))
