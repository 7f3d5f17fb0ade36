"""Forced alignment of a given text with a CTC model.

Its memory grows with frames times tokens, so long audio is aligned in sections, which end where the model's
own best path spells the text. Axes: T frames, V labels.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from time import perf_counter
from typing import Any, NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from speechkit.audio.features import HOP
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_speech
from speechkit.audio.tape import Tape
from speechkit.audio.windows import Window, is_longer, next_window
from speechkit.cancellation import check_cancelled
from speechkit.errors import AudioError, OptionError, SpeechkitError, first_line
from speechkit.models.frames import CTCModel, HybridModel
from speechkit.recognizer.word_edges import fit_edges
from speechkit.text.languages import short_code
from speechkit.text.respelling import Respeller
from speechkit.text.vocabulary import in_pieces
from speechkit.text.words import join_texts, split_tokens
from speechkit.transcript import Hypothesis, Seconds, Segment, TokenSpan, Transcript, Word

_BATCH_SIZE = 8
_SECTION_FRAMES = 6000
_ANCHOR_TOKENS = 12  # in a row, that the best path shares with the text
_LARGEST_SECTION = 2 * 10**9  # frames times tokens


class _Heard(NamedTuple):
    log_probs: Tensor  # [T, V]
    times: list[Seconds]  # of each frame
    speech: Tensor  # for `fit_edges`


def align(model: Any, tape: Tape, text: str, language: str | None) -> Transcript:
    """The words are those of `text`, as typed. One that the model cannot spell has a confidence of 0."""
    if isinstance(model, HybridModel) and model.ctc_head:
        model = model.ctc_alone()
    if not isinstance(model, CTCModel):
        raise OptionError(
            f"model {model.name!r} cannot align; that takes a CTC model, such as facebook/wav2vec2-base-960h"
        )
    forced_align = _import_forced_align()
    written = [word.text for word in split_tokens(character.encode(errors="ignore") for character in text)]
    spelled = _spell(model, written, short_code(model.language or language or "en"))
    tokens = list(chain(*spelled))
    started = perf_counter()
    heard = _listen(model, tape)
    encoded_at = perf_counter()
    spans, score = _force(forced_align, heard, tokens, model.blank, model.encoder.frame_duration)

    duration, words = tape.length / SAMPLE_RATE, list[Word]()
    for word, (low, high) in zip(written, pairwise(accumulate(map(len, spelled), initial=0)), strict=True):
        own = [spans[at] for at in range(low, high) if model.vocabulary.spellings[tokens[at]].strip()]
        before = words[-1].end if words else 0.0
        start, end = (own[0].start, own[-1].start + own[-1].duration) if own else (before, before)
        start, end = (min(max(round(time, 3), before), duration) for time in (start, end))
        confidence = math.prod(span.confidence for span in own) if own else 0.0
        words.append(Word(text=word, start=start, end=end, confidence=confidence))
    words = fit_edges(words, heard.speech, 0.0, duration)
    shares = [math.log(max(span.confidence, 1e-30)) for span in spans]
    best = Hypothesis(
        text=join_texts(text.split()),
        tokens=tokens,
        score=score,
        rank_score=score,
        scores={"ctc": score},
        token_scores={"ctc": [*shares, score - sum(shares)]},
        spans=spans,
    )
    return Transcript(
        nbest=[best],
        words=words,
        segments=[Segment(start=words[0].start, end=words[-1].end, text=best.text)],
        duration=duration,
        language=model.language or language,
        language_scores={},
        timings={"encoder": encoded_at - started, "search": perf_counter() - encoded_at},
    )


def _import_forced_align() -> Any:
    try:
        from torchaudio.functional import forced_align
    except (ImportError, OSError, RuntimeError) as error:
        raise SpeechkitError(
            f"aligning needs a torchaudio that fits torch {torch.__version__} ({first_line(error)})"
        ) from error
    return forced_align


def _spell(model: CTCModel, words: Sequence[str], language: str) -> list[list[int]]:
    """Each word's tokens, with the space before it."""
    vocabulary = model.vocabulary
    respeller = Respeller(vocabulary, vocabulary)
    if (share := respeller.unspelled_share(" ".join(words))) > 0.5:
        raise AudioError(f"model {model.name!r} cannot spell {share:.0%} of the text's letters")
    is_own_token = b" " in vocabulary.spellings and not in_pieces(vocabulary)
    space = [vocabulary.spellings.index(b" ")] if is_own_token else []
    spelled: list[list[int]] = []
    has_begun = False
    for before, word in pairwise(["", *words]):
        tokens = vocabulary.encode(" ".join(respeller.readings(word, language, before)[0].words))
        is_spaced = has_begun and join_texts([before, word]) != before + word
        spelled.append(space * is_spaced + tokens if tokens else [])
        has_begun = has_begun or bool(tokens)
    if not has_begun:
        raise AudioError("the text holds no words")
    return spelled


def _listen(model: CTCModel, tape: Tape) -> _Heard:
    sizes = model.window_sizes._replace(overlap=0)
    is_long, position = is_longer(tape, sizes.whole), 0
    parts, times, speech = [], list[Seconds](), []
    while True:
        windows: list[Window] = []
        while len(windows) < _BATCH_SIZE and (window := next_window(tape, position, sizes, is_long)):
            windows.append(window)
            position = window.stop
        if not windows:
            break
        encoded = model.encode([window.samples for window in windows])
        for window, output, length in zip(windows, encoded.output, encoded.lengths.tolist(), strict=True):
            parts.append(output[:length].log_softmax(1, torch.float32).cpu())
            times += [window.start / SAMPLE_RATE + frame * encoded.frame_duration for frame in range(length)]
            speech.append((window.start, find_speech(window.samples)))
        if len(windows) < _BATCH_SIZE:
            break
    if tape.error or not parts:
        raise tape.error or AudioError("it holds no sound")
    return _Heard(torch.cat(parts), times, _spread(speech, tape.length))


def _spread(parts: Sequence[tuple[int, Tensor]], length: int) -> Tensor:
    whole = torch.zeros(length // HOP + 2, dtype=torch.bool)
    for start, own in parts:
        whole[start // HOP : start // HOP + len(own)] = own
    return whole


def _force(
    forced_align: Any, heard: _Heard, tokens: list[int], blank: int, step: Seconds
) -> tuple[list[TokenSpan], float]:
    spans, score = [], 0.0
    for (first, low), (last, high) in pairwise(_anchors(heard.log_probs, tokens, blank)):
        check_cancelled()
        own = tokens[low:high]
        if len(own) + sum(one == other for one, other in pairwise(own)) > last - first:
            raise AudioError(f"the text is too long for the sound from {heard.times[first]:.1f} s")
        if len(own) * (last - first) > _LARGEST_SECTION:
            raise AudioError(f"the text does not match the speech from {heard.times[first]:.1f} s")
        (labels,), (log_probs,) = forced_align(
            heard.log_probs[None, first:last], torch.tensor([own]), blank=blank
        )
        score += float(log_probs.sum())
        runs, counts = labels.unique_consecutive(return_counts=True)
        for label, count, stop in zip(runs.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True):
            if label != blank:
                peak = math.exp(log_probs[stop - count : stop].max())
                spans.append(TokenSpan(heard.times[first + stop - count], count * step, peak))
    return spans, score


def _anchors(log_probs: Tensor, tokens: list[int], blank: int) -> Iterator[tuple[int, int]]:
    """Pairs of a frame and the token that starts at it, from (0, 0) to the end of both."""
    yield (last := 0), 0
    if len(log_probs) > _SECTION_FRAMES:
        runs, counts = log_probs.argmax(1).unique_consecutive(return_counts=True)
        frames = (counts.cumsum(0) - counts)[runs != blank].tolist()
        for block in Levenshtein.editops(
            runs[runs != blank].tolist(), tokens, score_hint=64
        ).as_matching_blocks():
            for at in range(_ANCHOR_TOKENS // 2, block.size - _ANCHOR_TOKENS // 2):
                if frames[block.a + at] - last >= _SECTION_FRAMES // 2:
                    yield (last := frames[block.a + at]), block.b + at
    yield len(log_probs), len(tokens)
