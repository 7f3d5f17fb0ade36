"""Datasets that are folders: Kaldi's, LibriSpeech's, and plain audio files."""

import os
from collections.abc import Iterator
from pathlib import Path

from speechkit.errors import DataError
from speechkit.experiments.data.items import Item, from_fields
from speechkit.experiments.data.lines import keyed_lines, numbered_lines

_AUDIO_KINDS = "wav flac mp3 m4a mp4 aac ogg oga opus webm wma aif aiff au caf amr sph mka mkv mov"
AUDIO_SUFFIXES = frozenset(f".{kind}" for kind in _AUDIO_KINDS.split())
_KALDI_TABLES = {"text": "text", "speaker": "utt2spk", "language": "utt2lang", "hotwords": "hotwords"}


def read_kaldi(folder: Path) -> Iterator[Item]:
    """In the order of `segments` or, without it, of `wav.scp`."""
    recordings = _read_table(folder / "wav.scp")
    for key, value in recordings.items():
        if value.endswith("|") or value.startswith("|"):
            raise DataError(
                f"{folder / 'wav.scp'}: {key} is a piped command, which is never run; give a file"
            )
    tables = {
        field: _read_table(folder / name)
        for field, name in _KALDI_TABLES.items()
        if (folder / name).is_file()
    }
    seen = 0
    for key, recording, times, where in _segments(folder, recordings):
        if "text" in tables and key not in tables["text"]:
            raise DataError(f"{folder / 'text'}: it has no line for {key}")
        # Kaldi's own paths start from the recipe's folder, which lies above.
        name = recordings[recording].strip('"')
        above = (folder, *folder.absolute().parents[:3], Path.cwd())
        home = next((place for place in above if os.path.exists(place / name)), folder)  # noqa: PTH110
        fields = {field: table.get(key) for field, table in tables.items()}
        seen += 1
        yield from_fields({"id": key, "audio": name, **times, **fields}, where, home)
    if seen < len(tables.get("text", ())):
        listed = {key for key, *_ in _segments(folder, recordings)}
        raise DataError(f"{folder / 'text'}: {min(tables['text'].keys() - listed)} has no audio")


def _segments(folder: Path, recordings: dict[str, str]) -> Iterator[tuple[str, str, dict[str, str], str]]:
    if not (folder / "segments").is_file():
        yield from ((key, key, {}, f"{folder / 'wav.scp'}, {key}") for key in recordings)
        return
    for key, rest, where in keyed_lines(folder / "segments"):
        recording, *times = rest.split() or [""]
        if len(times) != 2:
            raise DataError(f"{where}: expected an utterance, a recording, a start and an end")
        if recording not in recordings:
            raise DataError(f"{where}: wav.scp has no recording {recording}")
        yield key, recording, {"start": times[0], "end": times[1]}, where


def _read_table(path: Path) -> dict[str, str]:
    table: dict[str, str] = {}
    for key, value, where in keyed_lines(path):
        if key in table:
            raise DataError(f"{where}: the id {key} stands twice")
        table[key] = value
    return table


def read_tree(root: Path) -> Iterator[Item]:
    """Audio files, folder by folder, with references from `*.trans.txt` or from a `.txt` of their name."""
    for folder, names in _walk(root):
        audio: dict[str, list[str]] = {}
        texts = {}
        for name in names:
            stem, suffix = os.path.splitext(name)  # noqa: PTH122 (several times faster)
            if suffix.lower() in AUDIO_SUFFIXES:
                audio.setdefault(stem, []).append(name)
            elif suffix.lower() == ".txt":
                texts[stem] = name
        for listing in (name for stem, name in texts.items() if stem.endswith(".trans")):
            for key, text, _ in keyed_lines(folder / listing):
                path = folder / audio.pop(key, [f"{key}.flac"])[0]
                yield Item(key, path.absolute(), text, speaker=key.partition("-")[0])
        for stem, own in audio.items():
            for name in own:
                written = texts.get(name) or texts.get(stem)
                text_beside = written and " ".join(
                    " ".join(line for _, line in numbered_lines(folder / written)).split()
                )
                key = (folder / (stem if len(own) == 1 else name)).relative_to(root).as_posix()
                yield Item(key, (folder / name).absolute(), text_beside)


def audio_files(root: Path) -> list[Path]:
    return [
        folder / it
        for folder, names in _walk(root)
        for it in names
        if Path(it).suffix.lower() in AUDIO_SUFFIXES
    ]


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files in order, leaving out hidden ones."""
    visited = set()
    for place, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        is_new = (real := Path(place).resolve()) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__MACOSX")))
        yield Path(place), sorted(name for name in names if is_new and not name.startswith("."))


def _refuse(error: OSError) -> None:
    raise DataError(f"{error.filename}: {error.strerror}") from error
