"""What speech and text a second model can judge."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from speechkit.scorers.bridge.scorer import VocabularyBridge
from speechkit.scorers.interface import ScorerInterface

_MOST_UNSPELLED = 0.5


class Reach(NamedTuple):
    option: str  # "ctc" or "lm"
    model: str
    languages: Sequence[str]  # empty where they are unknown
    scorer: ScorerInterface[Any]

    def knows(self, language: str) -> bool:
        return not self.languages or language in self.languages

    def wrong_language(self, language: str) -> str:
        known = ", ".join(self.languages[:8]) + (" and others" if self.languages[8:] else "")
        return (
            f"{self.option} {self.model!r} is for {known}, so it cannot score {language}; "
            f"if it does know that language, set {self.option}_language={language}"
        )

    def wrong_script(self, text: str) -> str | None:
        if not isinstance(self.scorer, VocabularyBridge):
            return None
        share = self.scorer.speller.respeller.unspelled_share(text)
        if share <= _MOST_UNSPELLED:
            return None
        return f"{self.option} {self.model!r} cannot spell {share:.0%} of the transcript's letters"
