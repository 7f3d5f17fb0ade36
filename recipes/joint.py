"""Joint attention, CTC and RNNLM decoding, with an RNNLM trained here and weights tuned on dev.

python -m recipes.joint LibriSpeech runs/joint --text librispeech-lm-norm.txt.gz
"""

from collections.abc import Sequence
from pathlib import Path

import speechkit
from recipes.common import WAV2VEC2, WHISPER, evaluate, make_parser, tuned


def main(words: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--text", type=Path, required=True, help="for the RNNLM, a sentence a line")
    parser.add_argument("--minutes", type=float, default=30, help="of its training")
    parser.add_argument("--model", default=WHISPER)
    parser.add_argument("--ctc", default=WAV2VEC2)
    arguments = parser.parse_args(words)
    lm = arguments.out / "rnnlm"
    speechkit.train_lm(arguments.text, lm, model=arguments.ctc, minutes=arguments.minutes)

    attention = {"model": arguments.model, "language": "en", "beam_size": 8}
    systems = {
        "attention": attention,
        "CTC": {"model": arguments.ctc},
        "attention and CTC": attention | {"ctc": arguments.ctc},
        "attention CTC and RNNLM": tuned(arguments, "joint", **attention, ctc=arguments.ctc, lm=lm),
    }
    evaluate(arguments, systems)


if __name__ == "__main__":
    main()
