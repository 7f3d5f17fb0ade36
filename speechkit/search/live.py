"""A CTC or transducer search of one utterance whose frames are still coming."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from torch import Tensor

from speechkit.scorers.interface import Encoded
from speechkit.search.frames import FrameSearch, Path
from speechkit.transcript import Hypothesis

TokenTest = Callable[[list[int]], bool]


class LiveSearch(ABC):
    """`encoded` has no frames: it gives the scorers their vocabulary, hotwords and language."""

    remembers = False
    """Whether the model conditions on its earlier tokens."""

    def __init__(self, search: FrameSearch, encoded: Encoded) -> None:
        self._search, self._encoded = search, encoded

    @abstractmethod
    def advance(self, output: Tensor) -> None:
        """Searches on through the encoder's next frames [T, D]."""

    @abstractmethod
    def keep(self, test: TokenTest) -> None:
        """Drops the hypotheses whose tokens fail `test`, which one must pass."""

    @abstractmethod
    def copy(self) -> Self:
        """One that goes on independently."""

    def afresh(self) -> Self:
        """A copy whose model has forgotten the tokens so far."""
        return self.copy()

    @abstractmethod
    def _paths(self) -> list[Path]: ...

    def hypotheses(self, *, ended: bool) -> list[Hypothesis]:
        """Best first, as if the utterance had `ended` here or else with no score for the end."""
        paths = self._paths()
        if not ended:
            paths = [path._replace(ending=[0.0] * len(path.ending)) for path in paths]
        return self._search.rank(paths, self._encoded)
