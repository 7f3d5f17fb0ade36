"""A language model in the first pass against rescoring with it, each tuned on dev.

python -m recipes.lm_fusion LibriSpeech runs/lm --lm 4gram.arpa.gz
"""

from collections.abc import Sequence

from recipes.common import WAV2VEC2, evaluate, make_parser, tuned


def main(words: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--lm", default="openai-community/gpt2", help="an ARPA file, an RNNLM or a causal LM")
    parser.add_argument("--model", default=WAV2VEC2)
    arguments = parser.parse_args(words)
    plain = {"model": arguments.model, "language": "en", "beam_size": 16}
    systems = {
        "no LM": plain,
        "rescoring": tuned(arguments, "rescoring", **plain, lm=arguments.lm, rescore=True),
        "first pass": tuned(arguments, "first_pass", **plain, lm=arguments.lm),
    }
    evaluate(arguments, systems)


if __name__ == "__main__":
    main()
