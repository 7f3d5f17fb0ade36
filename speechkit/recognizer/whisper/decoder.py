"""Decoding a batch of Whisper windows: prompts, filters, language, and the fallback to sampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

import torch

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window
from speechkit.errors import DecodingError, OptionError
from speechkit.models.whisper.model import Whisper
from speechkit.nn.cache import EncoderMemory
from speechkit.recognizer.fusion import Fusion
from speechkit.recognizer.options import Options
from speechkit.recognizer.whisper.fallback import Attempt, best_attempt
from speechkit.recognizer.whisper.search import WindowSearch
from speechkit.recognizer.whisper.windows import Recording
from speechkit.scorers.attention import AttentionScorer
from speechkit.scorers.filters import (
    LogitFilter,
    PreferTimestamps,
    SuppressBlank,
    SuppressTokens,
    TimestampGrammar,
)
from speechkit.scorers.interface import Encoded

# In longer clips Whisper skips whole sentences at a change of speaker, unless it has to give their times.
_LONGEST_WITHOUT_TIMESTAMPS = 15 * SAMPLE_RATE
_PLAUSIBLE_LANGUAGE = 0.05
_FOREIGN_CTC_SCORE = -1.0  # a character


@dataclass
class _Task:
    """A window, and the attempts at it so far."""

    recording: Recording
    window: Window
    language: str
    no_speech_prob: float
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def earlier_tokens(self) -> list[int]:
        # Earlier text is the usual cause of a loop.
        return [] if any(attempt.looped for attempt in self.attempts) else self.recording.earlier_tokens

    @property
    def outcome(self) -> Attempt | None:
        """None where the window holds no speech."""
        return None if self.attempts[0].is_made_up(self.no_speech_prob) else best_attempt(self.attempts)


class WindowDecoder:
    """Whisper under one set of options."""

    def __init__(self, model: Whisper, options: Options, fusion: Fusion) -> None:
        self.model = model
        self.fusion = fusion
        self.options = options
        self.vocabulary = model.vocabulary
        self.language = options.language or model.language
        self.prompt_room = model.context // 2 - 1
        """The tokens of earlier text that a prompt may hold, which leaves half of the context to decode."""
        prompt = (options.prompt or "").strip()
        self.prompt = self.vocabulary.encode(f" {prompt}") if prompt else []
        self._search = WindowSearch(model, options, fusion)
        self.weights = self._search.weights
        self._check_options()

    def _check_options(self) -> None:
        name = self.model.name
        if not self.model.multilingual and (self.language != "en" or self.options.task != "transcribe"):
            raise OptionError(
                f"model {name!r} is English-only: it takes no other language and cannot translate"
            )
        if self.model.multilingual and self.language and self.language not in self.vocabulary.languages:
            raise OptionError(f"model {name!r} does not know the language {self.language!r}")
        self.fusion.check_language("en" if self.options.task == "translate" else self.language)
        for token in self.options.suppress_tokens:
            if not -1 <= token < self.vocabulary.size:
                raise OptionError(f"suppress_tokens: model {name!r} has no token {token}")

    def uses_timestamps(self, recording: Recording) -> bool:
        without = self.options.without_timestamps
        if without is None:
            return recording.is_long or len(recording.clip.samples) > _LONGEST_WITHOUT_TIMESTAMPS
        return not without

    @torch.inference_mode()
    def decode(self, recordings: Sequence[Recording], windows: Sequence[Window]) -> None:
        """Decodes a window of each recording, and hands it the result. All or none use timestamps."""
        started = perf_counter()
        encoded = self.fusion.encode(
            self.model, [window.samples for window in windows], [recording.clip for recording in recordings]
        )
        self.model.backend.synchronize()
        encoded_at = perf_counter()

        memory = self.model.decoder.remember(encoded)
        no_speech, language_scores = self._listen(encoded, memory)
        tasks = [
            _Task(recording, window, recording.language or self._likeliest(scores), probability)
            for recording, window, scores, probability in zip(
                recordings, windows, language_scores, no_speech, strict=True
            )
        ]
        self._search_with_fallback(encoded, memory, tasks)

        finished = perf_counter()
        for task, scores in zip(tasks, language_scores, strict=True):
            recording, heard = task.recording, task.outcome
            if heard and not recording.language_scores:  # the first window with speech decides
                recording.language, recording.language_scores = task.language, scores
                recording.refusal = self._refusal(scores, heard)
            recording.timings["encoder"] += (encoded_at - started) / len(tasks)
            recording.timings["search"] += (finished - encoded_at) / len(tasks)
            recording.accept(task.window, heard, self.options.condition_on_previous_text)

    def _written(self, spoken: str) -> str:
        return "en" if self.options.task == "translate" else spoken

    def _likeliest(self, scores: Mapping[str, float]) -> str:
        """Of the languages that the scorers know."""
        return next((code for code in scores if self.fusion.knows(self._written(code))), next(iter(scores)))

    def _refusal(self, scores: Mapping[str, float], heard: Attempt) -> str | None:
        """Says so if the speech is in a language that a scorer does not know."""
        known = sum(score for code, score in scores.items() if self.fusion.knows(self._written(code)))
        best, detected = heard.nbest[0], next(iter(scores))
        if known >= _PLAUSIBLE_LANGUAGE:
            return None
        # Whisper takes some accents for other languages, so against the user's word it needs a witness.
        if self.language and not (
            self.fusion.ctc and best.scores["ctc"] < _FOREIGN_CTC_SCORE * len(best.text)
        ):
            return None
        cause = self.fusion.wrong_language(self._written(detected))
        return f"the speech is detected as {detected} ({scores[detected]:.0%}); {cause}"

    def _listen(self, encoded: Encoded, memory: EncoderMemory) -> tuple[list[float], list[dict[str, float]]]:
        """What follows the start token: each window's probability of no speech, and of each language."""
        scorer = AttentionScorer(self.model.decoder, memory=memory)
        state = scorer.init_state(replace(encoded, prompts=[[self.vocabulary.start]] * len(encoded)))
        log_probs = scorer.score(state, None)  # [B, V]
        if log_probs.isnan().any():
            raise DecodingError(
                f"model {self.model.name!r} gave NaN at precision={self.model.backend.precision}"
            )
        known = self.vocabulary.languages if self.model.multilingual else {"en": self.vocabulary.start}
        language_scores = [
            dict(sorted(zip(known, probs, strict=True), key=lambda pair: -pair[1]))
            for probs in log_probs[:, list(known.values())].softmax(1).tolist()
        ]
        return log_probs[:, self.vocabulary.no_speech].exp().tolist(), language_scores

    def _prompt(self, task: _Task) -> list[int]:
        vocabulary = self.vocabulary
        earlier = (self.prompt + task.earlier_tokens)[-self.prompt_room :]
        tokens = [vocabulary.start_of_previous, *earlier] if earlier else []
        tokens.append(vocabulary.start)
        if self.model.multilingual:
            tokens += [vocabulary.languages[task.language], vocabulary.tasks[self.options.task]]
        return tokens if self.uses_timestamps(task.recording) else [*tokens, vocabulary.no_timestamps]

    def _filters(self, timestamps: bool) -> list[LogitFilter]:
        vocabulary = self.vocabulary
        suppressed = set(self.options.suppress_tokens)
        if -1 in suppressed:
            suppressed = suppressed - {-1} | set(self.model.non_speech_tokens)
        suppressed |= set(
            range(vocabulary.start, vocabulary.first_timestamp if timestamps else vocabulary.size)
        )
        filters: list[LogitFilter] = [SuppressTokens(suppressed), *self.options.filters.values()]
        if self.options.suppress_blank:
            filters.append(SuppressBlank((*vocabulary.encode(" "), vocabulary.end)))
        if timestamps:
            filters.append(TimestampGrammar(vocabulary.end, vocabulary.first_timestamp))
            filters.append(PreferTimestamps(vocabulary.first_timestamp))
        return filters

    def _search_with_fallback(self, encoded: Encoded, memory: EncoderMemory, tasks: Sequence[_Task]) -> None:
        """Adds attempts to each task, at rising temperatures, until one is good."""
        filters = self._filters(self.uses_timestamps(tasks[0].recording))
        pending = list(range(len(tasks)))
        trusts = None
        for temperature in self.options.temperatures:
            scorer = AttentionScorer(self.model.decoder, filters, memory.take(pending))
            batch = replace(
                encoded if len(pending) == len(encoded) else encoded.take(pending),
                prompts=[self._prompt(tasks[index]) for index in pending],
                languages=[self._written(tasks[index].language) for index in pending],
            )
            trusts = trusts or self._search.measure_trust(batch, scorer)
            nbests = self._search(batch, scorer, temperature, [trusts[index] for index in pending])
            for index, nbest in zip(pending, nbests, strict=True):
                task = tasks[index]
                sound = task.window.sound_after(0) / SAMPLE_RATE
                task.attempts.append(Attempt(nbest, temperature, sound, bool(task.earlier_tokens)))
            pending = [index for index in pending if self._needs_retry(tasks[index])]
            if not pending:
                break

    def _needs_retry(self, task: _Task) -> bool:
        # Sampling a hard clip only trades one guess for another, so by default it takes a loop.
        minds_doubt = task.recording.is_long or self.options.temperature is not None
        best = task.outcome
        return best is not None and (best.looped or (minds_doubt and best.doubtful and not self.fusion.ctc))
