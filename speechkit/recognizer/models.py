"""The model that a set of options names."""

from dataclasses import replace

import torch

from speechkit.errors import OptionError
from speechkit.models.frames import FrameModel, TransducerModel
from speechkit.models.loading import load_frame_model, open_checkpoint
from speechkit.models.replayed import with_graphs
from speechkit.models.transducer.kda import KDAPredictor
from speechkit.models.whisper.model import Whisper
from speechkit.nn.backend import Backend
from speechkit.recognizer.options import Options
from speechkit.runtime import models as bundles
from speechkit.runtime.manifest import is_bundle
from speechkit.runtime.package import Bundle

_PADDING_STRIDE = 4  # changes the scores no more than bf16 does; fp32 stays exact


def choose_backend(options: Options) -> Backend:
    backend = bundles.HOST if is_bundle(options.model) else Backend.choose(options.device, options.precision)
    return backend if options.cuda_graphs else replace(backend, has_graphs=False)


def load_model(options: Options, backend: Backend) -> Whisper | FrameModel:
    if is_bundle(options.model):
        bundle = Bundle(options.model, options.compute_units)
        fixed = {"precision": bundle.manifest.precision, "device": "cpu"}
        others = [name for name, value in fixed.items() if getattr(options, name) != value]
        options.refuse(["head", "predictor", "padding_stride", *others], f"bundle {options.model!r}")
        return bundles.load_model(bundle)
    options.refuse(["compute_units"], f"model {options.model!r}, which is not a Core ML bundle")
    model = _load_checkpoint(options, backend)
    return with_graphs(model) if backend.has_graphs else model


def _load_checkpoint(options: Options, backend: Backend) -> Whisper | FrameModel:
    predictor = KDAPredictor.load(options.predictor) if options.predictor else None
    checkpoint = open_checkpoint(options.model)
    if checkpoint.config.get("model_type") == "whisper":
        stride = options.padding_stride or (1 if options.precision == "fp32" else _PADDING_STRIDE)
        return Whisper(checkpoint, backend, stride)
    model = load_frame_model(checkpoint, backend, options.head, options.language)
    if predictor is None or not isinstance(model, TransducerModel):
        return model
    own = model.predictor.step(
        torch.full((1,), model.blank, device=backend.device), model.predictor.init_state(1)
    )[0]
    if (predictor.config.labels, predictor.config.joint_size) != (model.vocabulary.end, own.shape[1]):
        raise OptionError(
            f"predictor {options.predictor!r} was made for another model than {options.model!r}"
        )
    return replace(model, predictor=predictor.to(backend.device))
