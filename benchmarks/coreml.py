"""A saved bundle beside PyTorch in fp32, under the options that it was exported with.

speechkit export model=openai/whisper-tiny out=tiny precision=fp32 beam_size=5
python -m benchmarks.coreml tiny LibriSpeech --subset test-other --clips 20 [key=value ...]
"""

import argparse
from pathlib import Path

import speechkit
from benchmarks.corpus import utterances, wer
from speechkit.audio.reading import SAMPLE_RATE, read_audio
from speechkit.cli.overrides import read_options
from speechkit.runtime.manifest import Manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--subset", default="test-other")
    parser.add_argument("--clips", type=int, default=20)
    parser.add_argument("--longest", type=float, default=15, help="seconds; longer clips would be cut")
    arguments = parser.parse_intermixed_args()
    read = [(read_audio(it.path), it.text) for it in utterances(arguments.librispeech, arguments.subset)]
    fitting = [pair for pair in read if len(pair[0]) <= arguments.longest * SAMPLE_RATE]
    clips, references = map(
        list, zip(*fitting[:: len(fitting) // arguments.clips][: arguments.clips], strict=True)
    )
    manifest, options = Manifest.load(arguments.bundle), read_options(arguments.options, None)
    found = speechkit.load(arguments.bundle, **options).transcribe(clips)
    source = manifest.options | manifest.source_options | options
    expected = speechkit.load(manifest.source, precision="fp32", **source).transcribe(clips)
    equal = sum(one.tokens == other.tokens for one, other in zip(found, expected, strict=True))
    rates = (wer(references, [it.text for it in results]) for results in (found, expected))
    print(f"{Path(arguments.bundle).name} {manifest.precision}: tokens equal on {equal} of {len(clips)}")
    print("WER {:.2f}, and {:.2f} in PyTorch".format(*rates), flush=True)


if __name__ == "__main__":
    main()
