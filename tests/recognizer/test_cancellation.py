import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import speechkit
from speechkit.cancellation import check_cancelled
from speechkit.nn.lanes import map_in_lanes
from speechkit.scorers.length import LengthBonus
from tests.conftest import NEMO, WAV2VEC2

SEARCHES = [
    (NEMO / "ctc.nemo", 4),
    (NEMO / "rnnt.nemo", None),
    (NEMO / "rnnt.nemo", 4),
    ("openai/whisper-tiny", 2),
]


@pytest.fixture(autouse=True)
def ctrl_c():
    """A process that a script starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class Interrupter(LengthBonus):
    """Acts in the third step."""

    def __init__(self, action):
        self.action, self.steps = action, 0

    def select_state(self, state, selection):
        self.steps += 1
        if self.steps == 3:
            self.action()
        return super().select_state(state, selection)


@pytest.mark.parametrize(("model", "beam_size"), SEARCHES)
@pytest.mark.parametrize("error", [speechkit.Cancelled, KeyboardInterrupt])
def test_a_call_stops_within_a_step_and_the_next_is_unharmed(model, beam_size, error, sample):
    asr = speechkit.load(model, beam_size=beam_size)
    before = asr.transcribe(sample)
    with ThreadPoolExecutor(1) as other:
        by_key = error is KeyboardInterrupt
        scorer = Interrupter(
            lambda: signal.raise_signal(signal.SIGINT) if by_key else other.submit(asr.cancel).result()
        )
        with pytest.raises(error):
            asr.transcribe(sample, scorers={"stop": scorer}, weights={"stop": 1e-6})
    assert scorer.steps == 3
    assert asr.transcribe(sample).nbest == before.nbest


@pytest.mark.parametrize("model", [NEMO / "ctc.nemo", WAV2VEC2, "openai/whisper-tiny"])
def test_an_event_stops_an_encoder_only_inside_its_block(model, sample):
    asr, event = speechkit.load(model), threading.Event()
    event.set()
    with pytest.raises(speechkit.Cancelled), speechkit.cancel_on(event):
        asr.model.encode([sample] * 4)
    assert asr.transcribe(sample).tokens


def test_a_failure_in_one_lane_stops_the_others_and_leaves_the_thread_count():
    threads, started = torch.get_num_threads(), threading.Event()
    torch.set_num_threads(2)

    def work(item):
        if item == 0:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        while True:
            check_cancelled()

    with pytest.raises(KeyboardInterrupt):
        map_in_lanes(work, [0, 1], [1, 1], torch.device("cpu"))
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    torch.set_num_threads(threads)
