"""A bundle as a model for the usual searches."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel, FrameModel, Part, TransducerModel
from speechkit.models.revision import revision
from speechkit.models.seamless import TranslationModel, read_translation_vocabulary
from speechkit.models.tokenizer import read_vocabulary
from speechkit.models.weights import Weights
from speechkit.models.whisper.model import Whisper
from speechkit.nn.backend import Backend
from speechkit.runtime.decoder import BundleDecoder
from speechkit.runtime.encoder import BundleEncoder
from speechkit.runtime.manifest import SOURCE_FILES
from speechkit.runtime.package import Bundle
from speechkit.runtime.transducer import load_networks

HOST = Backend(torch.device("cpu"), "fp32")
"""Where searches run beside a bundle."""


def load_model(bundle: Bundle) -> Whisper | FrameModel:
    manifest = bundle.manifest
    if manifest.kind == "rnnlm":
        raise bundle.error("it is a language model; name it with lm=")
    files, encoder = Checkpoint(str(bundle.folder / SOURCE_FILES)), BundleEncoder(bundle)
    identity = repr((str(bundle.folder.resolve()), revision(bundle.name)))
    if manifest.kind == "whisper":
        model = _Whisper(bundle, files, encoder)
        model.name, model.identity = bundle.name, identity
        return model
    shared: dict[str, Any] = {
        "encoder": encoder,
        "blank": bundle.token("blank"),
        "name": bundle.name,
        "language": manifest.language,
        "identity": identity,
        "window_sizes": encoder.window_sizes,
    }
    if manifest.kind == "translation":
        return TranslationModel(
            vocabulary=read_translation_vocabulary(
                files, manifest.labels, bundle.token("end"), manifest.languages
            ),
            decoder=(decoder := BundleDecoder(bundle)),
            context=decoder.context,
            ctc_head=None,
            start=bundle.token("start"),
            unknown=bundle.token("unknown"),
            languages=manifest.languages,
            **shared,
        )
    vocabulary = read_vocabulary(files, manifest.labels, shared["blank"], manifest.language)
    if manifest.kind == "ctc":
        if bundle.functions("Encoder")[0].outputs["encoder"].shape[1:2] != [manifest.labels]:
            raise bundle.error(f"its Encoder does not give {manifest.labels} logits a frame")
        return CTCModel(vocabulary=vocabulary, **shared)
    predictor, joint = load_networks(bundle)
    return TransducerModel(
        vocabulary=vocabulary,
        predictor=predictor,
        joint=joint,
        durations=manifest.durations,
        max_symbols=manifest.max_symbols,
        **shared,
    )


class _Whisper(Whisper):
    def __init__(self, bundle: Bundle, files: Checkpoint, encoder: BundleEncoder) -> None:
        self._bundle, self._encoder = bundle, encoder
        super().__init__(files, HOST)

    def _build_networks(self, weights: Weights) -> None:
        self.decoder = decoder = BundleDecoder(self._bundle)
        self.context, self.window = decoder.context, self._encoder.sizes[-1]

    def encode_apart(self, waveforms: Sequence[Tensor]) -> list[Part]:
        output, _ = self._encoder([F.pad(own, (0, max(0, self.window - len(own)))) for own in waveforms])
        return [{"output": own} for own in output]
