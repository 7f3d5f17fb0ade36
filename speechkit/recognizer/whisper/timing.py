"""Times and confidence for Whisper's tokens, from one more pass over its text."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, islice

import torch
from torch import Tensor

from speechkit.models.whisper.model import Whisper
from speechkit.nn.cache import EncoderMemory
from speechkit.nn.layers import in_few_shapes
from speechkit.recognizer.spans import attention_spans
from speechkit.search.timing import force_attention
from speechkit.text.whisper import TIMESTAMP_STEP, WhisperVocabulary
from speechkit.transcript import Hypothesis, TokenSpan

_MOST_SPELLINGS, _ROWS = 7, 128
_FORCED_TOKENS = 448
_MARK = re.compile(rb" ?[!-/:-@[-`{-~]+")


def whisper_spans(
    model: Whisper,
    memory: EncoderMemory,
    prompts: Sequence[Sequence[int]],
    hypotheses: Sequence[Hypothesis],
    frames: Sequence[int],
) -> list[list[TokenSpan]]:
    """A span for each token. The model reads the text without timestamps, which get spans of no length."""
    end = model.vocabulary.end
    texts = [[token for token in hypothesis.tokens if token < end] for hypothesis in hypotheses]
    size = max(
        1, _FORCED_TOKENS // max(map(len, texts))
    )  # windows at once, which bounds the attention's memory
    read = []
    for first in range(0, len(texts), size):
        some, own = slice(first, first + size), memory.take(range(len(texts))[first : first + size])
        read += force_attention(
            model.decoder, own, prompts[some], texts[some], frames[some], model.alignment_heads
        )
    # In few calls, since the projection's cost is in reading its weights.
    features, letters = (
        torch.cat([own[:-1] for own, _ in read]),
        _letters(model.vocabulary, read[0][0].device),
    )
    tokens = [token for text in texts for token in text]
    in_order = chain.from_iterable(
        letters.confidences(
            in_few_shapes(model.decoder.logits)(features[at : at + _ROWS]), tokens[at : at + _ROWS]
        )
        for at in range(0, len(tokens), _ROWS)
    )
    found = []
    for hypothesis, text, (_, attention) in zip(hypotheses, texts, read, strict=True):
        confidences = list(islice(in_order, len(text)))
        written, time, spans = iter(attention_spans(attention, confidences, TIMESTAMP_STEP)), 0.0, []
        for token, log_prob in zip(hypothesis.tokens, hypothesis.token_scores["decoder"], strict=False):
            spans.append(next(written) if token < end else TokenSpan(time, 0.0, math.exp(log_prob)))
            time = spans[-1].start
        found.append(spans)
    return found


class _Letters:
    def __init__(self, vocabulary: WhisperVocabulary, device: torch.device) -> None:
        self._spellings = vocabulary.spellings[: vocabulary.end + 1]
        self._tokens = {spelling: token for token, spelling in enumerate(self._spellings)}
        self._is_spoken = torch.tensor(
            [not _MARK.fullmatch(it) for it in self._spellings], device=device
        ).float()

    def confidences(self, logits: Tensor, text: Sequence[int]) -> list[float]:
        """The probability of each token's letters, given that letters come next: doubt about a capital or a
        comma says nothing of the word."""
        alike = torch.tensor(
            [[*it, *[-1] * (_MOST_SPELLINGS - len(it))] for it in map(self._alike, text)],
            device=logits.device,
        )
        probs = logits[:, : len(self._spellings)].softmax(1, torch.float32)
        own = (probs.gather(1, alike.clamp(min=0)) * (alike >= 0)).sum(1)
        letters = (probs @ self._is_spoken).where(self._is_spoken[list(text)] > 0, 1.0)
        return (own / letters.clamp(min=1e-30)).clamp(max=1).tolist()

    def _alike(self, token: int) -> set[int]:
        """The tokens that differ from it in case and space alone."""
        core = self._spellings[token].strip()
        forms = (
            space + it for space in (b"", b" ") for it in (core.lower(), core.capitalize(), core.upper())
        )
        return {token, *(self._tokens[form] for form in forms if form and form in self._tokens)}


_letters = lru_cache(maxsize=2)(_Letters)
