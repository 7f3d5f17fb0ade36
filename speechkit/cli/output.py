"""Where transcripts go: stdout, or a file each."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechkit.cli.formats import as_json_line, as_nbest_table, as_text
from speechkit.errors import OptionError
from speechkit.files import write_whole
from speechkit.text.subtitles import as_ctm, as_srt, as_vtt
from speechkit.transcript import Transcript

_SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "srt": ".srt", "vtt": ".vtt", "ctm": ".ctm"}


class Output:
    """Takes `format` and `out` from `options`, and refuses what could not be written."""

    def __init__(
        self,
        options: dict[str, Any],
        files: Mapping[str, Path],
        names_files: bool = False,
        default: str = "text",
    ) -> None:
        """`files` gives each recording its place under `out`."""
        self._format, out = str(options.pop("format", default)).lower(), options.pop("out", None)
        self._folder = None if out is None else Path(out).expanduser()
        self._names_files = names_files and out is None
        self._lists_nbest = options.get("nbest") not in (None, 1)
        if self._format not in _SUFFIXES:
            raise OptionError(f"format must be one of {', '.join(_SUFFIXES)}; not {self._format!r}")
        if self._format in ("srt", "vtt", "ctm") and options.get("word_times") is False:
            raise OptionError(f"format={self._format} needs word_times")
        if self._format in ("srt", "vtt") and len(files) > 1 and out is None:
            raise OptionError(f"format={self._format} holds one recording; add out=DIR for a file each")
        stems = {file: str(place.parent / place.stem) for file, place in files.items()}
        counts = Counter(map(str.casefold, stems.values()))
        self._names = {
            file: str(files[file]) if counts[it.casefold()] > 1 else it for file, it in stems.items()
        }
        if self._folder:
            self._check_paths()

    def write(self, transcript: Transcript, file: str) -> None:
        text = self._render(transcript, file)
        if self._folder:
            write_whole(self._path(file), text)
        else:
            print(text, end="", flush=True)

    def _path(self, file: str) -> Path:
        assert self._folder
        return self._folder / f"{self._names[file]}{_SUFFIXES[self._format]}"

    def _check_paths(self) -> None:
        claimed: dict[str, str] = {}
        for file in self._names:
            path = self._path(file)
            if (other := claimed.setdefault(str(path).casefold(), file)) != file:
                raise OptionError(
                    f"{other} and {file} would both be written to {path}; give each its own out"
                )
            if path.exists():  # it may hold someone's corrections, or the reference
                raise OptionError(f"{path} exists; delete it, or choose another out")

    def _render(self, transcript: Transcript, file: str) -> str:
        if self._format in ("srt", "vtt"):
            return (as_srt if self._format == "srt" else as_vtt)(transcript)
        if self._format == "ctm":
            return as_ctm(transcript, self._names[file])
        if self._format == "jsonl":
            return f"{as_json_line(transcript, file)}\n"
        show = as_nbest_table if self._lists_nbest else as_text
        return f"{show(transcript, file if self._names_files else None)}\n"
