"""What an accelerator needs of the code, shown without one. The last test runs where there is one."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import speechkit
from speechkit import CTCPrefixScorer, Selection
from speechkit.errors import AudioError, DecodingError
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.loading import load_frame_model, open_checkpoint
from speechkit.models.replayed import with_graphs
from speechkit.models.whisper.model import Whisper
from speechkit.nn import graphs
from speechkit.nn.backend import Backend
from speechkit.scorers.attention import AttentionScorer
from speechkit.scorers.filters import PreferTimestamps, SuppressBlank, SuppressTokens, TimestampGrammar
from speechkit.search.ctc.prefixes import PrefixBeam
from speechkit.search.ensemble import Ensemble
from tests.conftest import NEMO
from tests.experiments.conftest import TOY
from tests.scorers.test_ngram import as_arpa, random_model
from tests.tones import WORDS, Ear, speak, tone_model

META = Backend(torch.device("meta"), "fp16")
"""Its tensors have no values, so reading one raises; and so does mixing them with the CPU's."""
READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        self.calls.append((op, arguments, options or {}, result := op(*arguments, **(options or {}))))
        return result

    def tensors(self):
        return [it for *_, result in self.calls for it in tree_leaves(result) if isinstance(it, torch.Tensor)]


@pytest.fixture
def captures(monkeypatch):
    """As a CUDA graph does, a replay runs the recorded kernels on the same memory, and no Python."""
    made = []

    def capture(step, inputs):
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), Recording() as recording:
            outputs = step(*inputs)
        assert not [op for op, *_ in recording.calls if any(name in str(op) for name in READS)]

        def replay():
            for op, arguments, options, results in recording.calls:
                for kept, new in zip(
                    tree_leaves(results), tree_leaves(op(*arguments, **options)), strict=True
                ):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)

        made.append([it.shape for it in inputs])
        return replay, outputs

    monkeypatch.setattr(graphs, "capture", capture)
    return made


@pytest.mark.parametrize("beam_size", [None, 3])
@pytest.mark.parametrize("name", ["whisper", "hybrid_tdt"])
def test_replayed_steps_give_the_plain_results_from_few_shapes(
    captures, random_whisper, sample, name, beam_size, caplog
):
    options = {"sample_len": 50, "temperature": 0} if name == "whisper" else {}
    model = random_whisper[1] if name == "whisper" else NEMO / f"{name}.nemo"
    asr = speechkit.load(model, precision="fp32", device="cpu", beam_size=beam_size, **options)
    clips = [sample[:length] for length in (20_000, 90_000, 50_000, 30_000, 70_000)]
    limits = {"max_len_ratio": 0.2} if name == "whisper" else {}  # so that utterances leave one by one
    expected = asr.transcribe(clips, **limits)
    asr.model = with_graphs(asr.model)
    for _ in range(2):
        for found, plain in zip(asr.transcribe(clips, **limits), expected, strict=True):
            assert found.tokens == plain.tokens
            assert found.nbest[0].score == pytest.approx(plain.nbest[0].score, abs=1e-2)
    assert 0 < len(captures) <= 14 and "CUDA graphs" not in caplog.text


def test_a_graph_that_is_wrong_is_dropped(monkeypatch, caplog):
    monkeypatch.setattr(graphs, "capture", lambda step, inputs: (lambda: None, [inputs[0] * 0]))
    double = graphs.replay_rows(lambda x: [2 * x], (0,), (0,))
    assert [double(torch.ones(rows))[0].tolist() for rows in (3, 3, 1)] == [[2] * 3, [2] * 3, [2]]
    assert caplog.text.count("without CUDA graphs") == 1


def step_twice(ensemble, encoded, end, search):
    states, rows = ensemble.init_state(encoded), len(encoded)
    for _ in range(2):
        proposal = ensemble.propose(states, end, torch.ones(rows, dtype=torch.bool, device="meta"), 4)
        parents, columns = search._prune(
            proposal, torch.zeros(len(encoded), rows // len(encoded), device="meta"), []
        )
        parents, tokens = parents[:, :3].flatten(), columns[:, :3].flatten()
        states, rows = ensemble.select_state(states, Selection(parents, tokens, tokens >= 0, range(2))), 6
    return proposal


def test_a_beam_step_reads_no_value_and_assumes_no_device(random_whisper):
    model = Whisper(Checkpoint(str(random_whisper[1])), META, padding_stride=4)
    vocabulary, end = model.vocabulary, model.vocabulary.end
    filters = [
        SuppressTokens([1]),
        SuppressBlank((2,)),
        TimestampGrammar(end, vocabulary.first_timestamp),
        PreferTimestamps(vocabulary.first_timestamp),
    ]
    scorers = {
        "decoder": AttentionScorer(model.decoder, filters),
        "ctc": CTCPrefixScorer(lambda x: x.new_zeros(*x.shape[:2], vocabulary.size), 0, end),
        "hotwords": speechkit.HotwordScorer(vocabulary, ["face"], once=True),
    }
    search = speechkit.BeamSearch(
        scorers=scorers, weights=dict.fromkeys(scorers, 1), sos=1, eos=end, beam_size=3
    )
    with torch.inference_mode():
        encoded = replace(model.encode([torch.zeros(9000), torch.zeros(30_000)]), prompts=[[1], [1, 2]])
        assert step_twice(Ensemble(scorers, search.weights), encoded, end, search).total.is_meta


def test_frame_steps_read_no_value_and_assume_no_device(tmp_path):
    model = load_frame_model(open_checkpoint(str(NEMO / "hybrid_tdt.nemo")), META)
    (arpa := tmp_path / "lm.arpa").write_text(as_arpa(random_model(WORDS)))
    lm = speechkit.load_lm(arpa, model.vocabulary, META)
    scorers = {"lm": lm.scorer, "unknown": lm.unknown_words}
    search = speechkit.CTCSearch(
        blank=model.blank, beam_size=4, scorers=scorers, weights=dict.fromkeys(scorers, 1)
    )
    with torch.inference_mode():
        encoded = model.encode([torch.zeros(9000), torch.zeros(30_000)])
        prediction, _ = model.predictor.step(encoded.lengths, model.predictor.init_state(2))
        log_probs = model.joint.logits(model.joint.project(encoded.output[:, 0]), prediction)
        beam = PrefixBeam(search, encoded, torch.zeros(2, device="meta"))
        for _ in range(2):
            beam.step(log_probs[:, : model.vocabulary.end].float(), encoded.lengths, encoded.lengths > 0)
    assert beam.copy().utterances == [0, 1]


@pytest.mark.parametrize("name", ["whisper", "tones", "hybrid_tdt"])
def test_decoding_makes_no_float64(random_whisper, name):
    model = {"whisper": random_whisper[1], "tones": TOY, "hybrid_tdt": NEMO / "hybrid_tdt.nemo"}[name]
    options = (
        {"sample_len": 4, "ctc": TOY, "language": "yo", "ctc_language": "yo"} if name == "whisper" else {}
    )
    asr = speechkit.load(model, precision="fp32", beam_size=3, hotwords=["face"], **options)
    with Recording() as recording, suppress(AudioError):  # a random Whisper's text is in no script
        asr.transcribe(speak("face bad", 0))
    assert len(recording.calls) > 100 and torch.float64 not in {it.dtype for it in recording.tensors()}


def test_running_out_of_memory_halves_the_batch_and_carries_on():
    class Small(Ear):
        most, batches = 3, []

        def __call__(self, waveforms):
            self.batches.append(len(waveforms))
            if len(waveforms) > self.most:
                raise torch.OutOfMemoryError
            return super().__call__(waveforms)

    asr, clips = speechkit.load(tone_model(ear := Small())), [speak(word, 0, 0) for word in WORDS]
    assert [it.text for it in asr.transcribe(clips)] == WORDS and ear.batches == [8, 4, 2, 2, 2, 2]
    ear.most = 0
    with pytest.raises(DecodingError, match="too little memory"):
        asr.transcribe(clips)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("beam_size", [None, 3])
def test_on_cuda_graphs_give_the_cpus_tokens(random_whisper, sample, beam_size, caplog):
    for model, options in [
        (random_whisper[1], {"sample_len": 30, "temperature": 0}),
        (NEMO / "hybrid_tdt.nemo", {}),
    ]:
        results = [
            speechkit.load(model, device=device, precision="fp32", beam_size=beam_size, **options).transcribe(
                sample
            )
            for device in ("cpu", "cuda")
        ]
        assert results[0].tokens == results[1].tokens and "CUDA graphs" not in caplog.text
