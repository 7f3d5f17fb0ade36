"""CTC search with a word n-gram, from saved log-probabilities to text. The mode ends in the beam's size."""

import gzip
import json
import multiprocessing
import tempfile
from functools import cache

import numpy as np

from benchmarks.systems import CORES


@cache
def saved(path):
    """The labels, with the blank first, and each utterance's log-probabilities."""
    with np.load(path) as file:
        return json.loads(str(file["labels"])), [file[f"arr_{index}"] for index in range(len(file) - 1)]


def speechkit_ctc_system(lm, setting, mode):
    import torch
    from torch.nn.utils.rnn import pad_sequence

    import speechkit
    from speechkit.recognizer.tunings import TUNINGS
    from speechkit.scorers.length import LengthBonus

    @cache
    def build(path):
        vocabulary = speechkit.PieceVocabulary(saved(path)[0])
        model = speechkit.load_lm(lm, vocabulary)
        scorers = {"lm": model.scorer, "unknown": model.unknown_words, "length": LengthBonus()}
        weights, size = TUNINGS["characters"].words, int(mode.split()[-1])
        return vocabulary, speechkit.CTCSearch(
            blank=0, beam_size=size, nbest=1, scorers=scorers, weights=weights
        )

    def run(path):
        (vocabulary, search), outputs, texts = build(path), saved(path)[1], {}
        order = sorted(range(len(outputs)), key=lambda index: len(outputs[index]))
        for start in range(0, len(order), 128):
            batch = [torch.from_numpy(outputs[index]) for index in order[start : start + 128]]
            lengths = torch.tensor(list(map(len, batch)))
            nbests = search(speechkit.Encoded(pad_sequence(batch, True), lengths, vocabulary=vocabulary))
            texts.update(zip(order[start:], (nbest[0].text for nbest in nbests), strict=False))
        return [texts[index] for index in range(len(outputs))]

    return run


def pyctcdecode_system(lm, setting, mode):
    """`setting` is its alpha and beta. It runs a process a core."""
    from pyctcdecode import build_ctcdecoder

    alpha, beta = map(float, setting.split())

    @cache
    def build(path):
        labels = [label or f"<{index}>" * bool(index) for index, label in enumerate(saved(path)[0])]
        with (
            tempfile.NamedTemporaryFile(suffix=".arpa") as plain,
            (gzip.open if lm.endswith(".gz") else open)(lm, "rb") as file,
        ):
            plain.write(file.read())
            plain.flush()
            decoder = build_ctcdecoder(labels, plain.name, alpha=alpha, beta=beta)
        return decoder, multiprocessing.get_context("fork").Pool(CORES)

    def run(path):
        decoder, pool = build(path)
        return decoder.decode_batch(pool, saved(path)[1], beam_width=int(mode.split()[-1]))

    return run
