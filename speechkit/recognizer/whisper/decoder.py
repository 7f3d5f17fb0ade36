"""Decoding a batch of Whisper windows: prompts, filters, language, and the fallback to sampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from time import perf_counter

import torch

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window
from speechkit.errors import DecodingError, OptionError
from speechkit.models.whisper.model import Whisper
from speechkit.nn.cache import EncoderMemory
from speechkit.recognizer.fusion import Fusion
from speechkit.recognizer.options import Options
from speechkit.recognizer.passages import Passage
from speechkit.recognizer.pipeline import Piece, Recording, distinct_texts, share_time
from speechkit.recognizer.whisper.fallback import NO_SPEECH_PROB, Attempt, best_attempt
from speechkit.recognizer.whisper.search import WindowSearch
from speechkit.recognizer.whisper.segments import Settled, settle
from speechkit.recognizer.whisper.timing import whisper_spans
from speechkit.scorers.attention import AttentionScorer, first_scores
from speechkit.scorers.filters import (
    LogitFilter,
    PreferTimestamps,
    SuppressBlank,
    SuppressTokens,
    TimestampGrammar,
)
from speechkit.scorers.interface import Encoded
from speechkit.text.whisper import TIMESTAMP_STEP

# In longer clips Whisper skips whole sentences at a change of speaker, unless it has to give their times.
_LONGEST_WITHOUT_TIMESTAMPS = 15 * SAMPLE_RATE
_PLAUSIBLE_LANGUAGE = 0.05
_FOREIGN_CTC_SCORE = -1.0  # a character
_HOTTEST_PROMPT = 0.5  # text sampled above this temperature would mislead the next window


@dataclass
class _Task:
    """A window, and the attempts at it so far."""

    recording: Recording
    window: Window
    is_retry: bool
    language: str
    no_speech_prob: float
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def earlier_tokens(self) -> list[int]:
        # Earlier text is the usual cause of a loop.
        is_alone = self.is_retry or any(attempt.looped for attempt in self.attempts)
        return [] if is_alone else self.recording.earlier_tokens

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
            return recording.is_long or recording.clip.tape.length > _LONGEST_WITHOUT_TIMESTAMPS
        return not without

    @torch.inference_mode()
    def decode(self, batch: Sequence[Piece]) -> list[Passage | None]:
        """All or none of `batch` use timestamps."""
        started = perf_counter()
        encoded = self.fusion.encode(
            self.model, [piece.window.samples for piece in batch], [piece.recording.clip for piece in batch]
        )
        self.model.backend.synchronize()
        encoded_at = perf_counter()

        memory = self.model.decoder.remember(encoded)
        no_speech, language_scores = self._listen(encoded, memory)
        tasks, detected = [], dict[Recording, str]()
        for (recording, window, retries), scores, probability in zip(
            batch, language_scores, no_speech, strict=True
        ):
            language = recording.language or detected.get(recording) or self._likeliest(scores)
            detected |= {recording: language} if probability <= NO_SPEECH_PROB else {}
            tasks.append(_Task(recording, window, bool(retries), language, probability))
        self._search_with_fallback(encoded, memory, tasks)

        outcomes = {index: heard for index, task in enumerate(tasks) if (heard := task.outcome)}
        settled = {index: self._settle(tasks[index], heard) for index, heard in outcomes.items()}
        self._time(tasks, settled, memory)
        for index, heard in outcomes.items():  # last, since a batch that runs out of memory is decoded again
            self._remember(tasks[index], heard, settled[index], language_scores[index])
        share_time(batch, [1] * len(batch), encoder=encoded_at - started, search=perf_counter() - encoded_at)
        return [
            Passage.heard(self.vocabulary, own.window, own.nbest, TIMESTAMP_STEP, own.segments)
            if own
            else None
            for own in map(settled.get, range(len(batch)))
        ]

    def _settle(self, task: _Task, heard: Attempt) -> Settled:
        settled = settle(task.window, heard, self.vocabulary)
        return settled._replace(nbest=distinct_texts(settled.nbest, self.options.nbest))

    def _remember(
        self, task: _Task, heard: Attempt, settled: Settled, language_scores: dict[str, float]
    ) -> None:
        recording, options = task.recording, self.options
        if not recording.language_scores:  # the first window with speech decides
            recording.language, recording.language_scores = task.language, language_scores
            recording.refusal = self._refusal(language_scores, heard)
        is_prompt = options.condition_on_previous_text and (
            options.long_audio == "sequential" or not recording.is_long
        )
        if is_prompt and not task.is_retry:
            earlier = (recording.earlier_tokens + settled.nbest[0].tokens)[-self.prompt_room :]
            recording.earlier_tokens = [] if heard.looped or heard.temperature > _HOTTEST_PROMPT else earlier

    def _time(self, tasks: Sequence[_Task], settled: dict[int, Settled], memory: EncoderMemory) -> None:
        """Gives the best hypotheses their spans. Long audio always needs them, to join its windows."""
        timed = {
            index: own
            for index, own in settled.items()
            if own.nbest[0].text and (self.options.word_times or tasks[index].recording.is_long)
        }
        if not timed:
            return
        found = whisper_spans(
            self.model,
            memory.take(list(timed)),
            [[*self._task_tokens(tasks[index]), self.vocabulary.no_timestamps] for index in timed],
            [own.nbest[0] for own in timed.values()],
            [ceil(len(own.window.samples) / SAMPLE_RATE / TIMESTAMP_STEP - 1e-6) for own in timed.values()],
        )
        for own, spans in zip(timed.values(), found, strict=True):
            own.nbest[0] = replace(own.nbest[0], spans=spans)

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
        log_probs = first_scores(self.model.decoder, encoded, self.vocabulary.start, memory)  # [B, V]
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
        tokens += self._task_tokens(task)
        return tokens if self.uses_timestamps(task.recording) else [*tokens, vocabulary.no_timestamps]

    def _task_tokens(self, task: _Task) -> list[int]:
        vocabulary = self.vocabulary
        if not self.model.multilingual:
            return [vocabulary.start]
        return [vocabulary.start, vocabulary.languages[task.language], vocabulary.tasks[self.options.task]]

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
        minds_doubt = (task.recording.is_long and not task.is_retry) or self.options.temperature is not None
        best = task.outcome
        return best is not None and (best.looped or (minds_doubt and best.doubtful and not self.fusion.ctc))
