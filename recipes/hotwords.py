"""Biasing towards each utterance's rare words among distractors, as in Le et al. (2021).

python -m recipes.hotwords LibriSpeech runs/hotwords --lists test-other.lists.tsv --common common_words_5k.txt

Both files are in facebookresearch/fbai-speech, under is21_deep_bias.
"""

from collections.abc import Sequence
from pathlib import Path

from recipes.common import WAV2VEC2, evaluate, make_parser


def main(words: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--lists", type=Path, required=True, help="an id and its list on each line")
    parser.add_argument("--common", type=Path, required=True, help="the words that are not rare")
    parser.add_argument("--model", default=WAV2VEC2)
    arguments = parser.parse_args(words)
    plain = {"model": arguments.model, "language": "en", "beam_size": 16}
    systems = {"no hotwords": plain, "hotwords": plain | {"hotword_lists": arguments.lists}}
    evaluate(arguments, systems, normalizer="basic", common_words=arguments.common)


if __name__ == "__main__":
    main()
