"""Times and confidence for Whisper's tokens, from one more pass over its text.

Axes: L tokens, V tokens of the vocabulary, C spellings of the same letters.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from speechkit.models.whisper.model import Whisper
from speechkit.nn.cache import EncoderMemory
from speechkit.nn.layers import in_few_shapes
from speechkit.recognizer.spans import attention_spans
from speechkit.search.timing import force_attention
from speechkit.text.whisper import TIMESTAMP_STEP, WhisperVocabulary
from speechkit.transcript import Hypothesis, TokenSpan

_MOST_SPELLINGS = 6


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
    read = force_attention(model.decoder, memory, prompts, texts, frames, model.alignment_heads)
    found = []
    for hypothesis, text, (features, attention) in zip(hypotheses, texts, read, strict=True):
        confidences = _confidences(in_few_shapes(model.decoder.logits)(features[:-1]), text, model.vocabulary)
        written, time, spans = iter(attention_spans(attention, confidences, TIMESTAMP_STEP)), 0.0, []
        for token, log_prob in zip(hypothesis.tokens, hypothesis.token_scores["decoder"], strict=False):
            spans.append(next(written) if token < end else TokenSpan(time, 0.0, math.exp(log_prob)))
            time = spans[-1].start
        found.append(spans)
    return found


def _confidences(logits: Tensor, text: Sequence[int], vocabulary: WhisperVocabulary) -> list[float]:
    """The probability of each token's letters, given that letters come next: doubt about a capital or a
    comma says nothing of the word."""
    spellings, is_mark = _same_letters(vocabulary, logits.device)
    tokens = torch.tensor(text, dtype=torch.long, device=logits.device)
    probs = logits[:, : vocabulary.end + 1].softmax(1, torch.float32)
    own = (probs.gather(1, spellings[tokens].clamp(min=0)) * (spellings[tokens] >= 0)).sum(1)
    letters = (probs @ (1 - is_mark)).where(is_mark[tokens] == 0, 1.0)
    return (own / letters.clamp(min=1e-30)).clamp(max=1).tolist()


@lru_cache(maxsize=2)
def _same_letters(vocabulary: WhisperVocabulary, device: torch.device) -> tuple[Tensor, Tensor]:
    """The tokens [V, C] that differ from each in case and space alone, filled with -1; and 1 [V] at marks."""
    keys = [spelling.strip().lower() for spelling in vocabulary.spellings[: vocabulary.end + 1]]
    alike = defaultdict(list)
    for token, key in enumerate(keys):
        alike[key].append(token)
    rows = [
        [token, *(other for other in alike[key] if other != token), *[-1] * _MOST_SPELLINGS][:_MOST_SPELLINGS]
        for token, key in enumerate(keys)
    ]
    is_mark = [key.isascii() and bool(key) and not any(map(str.isalnum, key.decode())) for key in keys]
    return torch.tensor(rows, device=device), torch.tensor(is_mark, device=device).float()
