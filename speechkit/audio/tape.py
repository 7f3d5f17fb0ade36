"""A recording that is read as it is needed. Positions are in samples."""

import os
from collections.abc import Iterator
from io import BytesIO

import torch
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE, Audio, file_pieces, opening, read_audio
from speechkit.errors import AudioError

_READ_AT_ONCE = 120 * SAMPLE_RATE  # a file this short is read whole, and closed
MAX_HOURS = 100
_MAX_SAMPLES = MAX_HOURS * 3600 * SAMPLE_RATE


class Tape:
    """Samples at 16 kHz. Reading a long file drops all that comes before, so it can only go forward."""

    def __init__(self, held: Tensor, rest: Iterator[Tensor] | None = None, declared: int = 0) -> None:
        self._held, self._offset, self._rest, self._declared = held, 0, rest, declared
        self.error: AudioError | None = None
        """Why a file could not be read to its end."""

    @classmethod
    def open(cls, audio: Audio | BytesIO, sample_rate: int = SAMPLE_RATE) -> "Tape":
        """Takes what `read_audio` takes."""
        if not isinstance(audio, str | os.PathLike | BytesIO):
            return cls(read_audio(audio, sample_rate))

        def pieces() -> Iterator[Tensor]:
            with opening(audio) as container:
                tape._declared = (container.duration or 0) * SAMPLE_RATE // 1_000_000
                yield from map(torch.from_numpy, file_pieces(container))

        tape = cls(torch.zeros(0), pieces())
        tape.read(0, _READ_AT_ONCE)
        if tape.error:
            raise tape.error
        return tape

    @property
    def length(self) -> int:
        """Exact once the end has been read; until then, what the file declares."""
        read = self._offset + len(self._held)
        return max(read, self._declared) if self._rest else read

    @property
    def held(self) -> int:
        """How many samples are in memory."""
        return len(self._held)

    def read(self, start: int, stop: int) -> Tensor:
        """Samples [stop - start], or fewer at the end."""
        assert start >= self._offset
        if self._rest and stop > (read := self._offset + len(self._held)):
            kept = min(start, read)
            parts = [self._held[kept - self._offset :]]
            while read < stop and (piece := self._next_piece()) is not None:
                parts.append(piece)
                read += len(piece)
            self._held, self._offset = torch.cat(parts), kept
        return self._held[start - self._offset : stop - self._offset]

    def _next_piece(self) -> Tensor | None:
        assert self._rest
        try:
            piece = next(self._rest, None)
            if self.length > _MAX_SAMPLES:
                raise AudioError(f"it is over {MAX_HOURS} hours long; split it, or use a stream")
        except AudioError as error:
            piece, self.error = None, error
        self._rest = None if piece is None else self._rest
        return piece
