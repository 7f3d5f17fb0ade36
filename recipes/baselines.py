"""Each model greedily and with a beam.

python -m recipes.baselines LibriSpeech runs/baselines
"""

from collections.abc import Sequence
from pathlib import PurePath

from recipes.common import WAV2VEC2, WHISPER, evaluate, make_parser


def main(words: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[WHISPER, WAV2VEC2, "nvidia/parakeet-tdt-0.6b-v3"])
    arguments = parser.parse_args(words)
    systems = {
        f"{PurePath(model).name} {name}": {"model": model, "language": "en", "beam_size": beam_size}
        for model in arguments.models
        for name, beam_size in (("greedy", None), ("beam 5", 5))
    }
    evaluate(arguments, systems)


if __name__ == "__main__":
    main()
