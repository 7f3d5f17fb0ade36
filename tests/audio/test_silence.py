import pytest
import torch

from speechkit.audio.pauses import find_pause
from speechkit.audio.silence import find_sound


@pytest.mark.parametrize("slope", [0, 0.5, 1], ids=["white", "pink", "brown"])
@pytest.mark.parametrize("level", [1e-3, 0.1])
def test_steady_noise_is_silence(slope, level):
    torch.manual_seed(0)
    spectrum = torch.fft.rfft(torch.randn(480_000))
    noise = torch.fft.irfft(spectrum / torch.arange(len(spectrum)).clamp(min=600) ** slope)
    assert not find_sound(noise / noise.std() * level).any()


@pytest.mark.parametrize("hertz", [0, 50, 433])
def test_a_hum_is_silence(hertz):
    assert not find_sound(
        0.2 * torch.cos(torch.arange(80_000).double() * 2 * torch.pi * hertz / 16e3).float()
    ).any()


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.003, 0), (1, 1)], ids=["plain", "-50 dB", "0 dB SNR"])
def test_speech_is_found_where_it_is(sample, gain, noise):
    torch.manual_seed(0)
    samples = torch.nn.functional.pad(sample * gain, (48_000, 48_000))
    sound = find_sound(samples + torch.randn_like(samples) * sample.std() * noise)
    assert sound[300:-300].float().mean() > 0.6
    assert not sound[:290].any()
    assert not sound[-290:].any()


def test_the_longest_pause_is_found_and_a_cut_without_one_is_marked(sample):
    speech = sample[8000:28_000]
    audio = torch.cat([speech, torch.zeros(5000), speech, torch.zeros(9000), speech])
    cut, is_clear = find_pause(audio, 1600, len(audio))
    assert is_clear and 45_000 < cut < 54_000
    assert not find_pause(speech.repeat(3), 1600, 60_000)[1]
