"""The systems under test. Each takes (weights, setting, mode) and returns a function from a job to texts."""

import os
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np

CORES = len(os.sched_getaffinity(0))


def read(path):
    resampler = av.AudioResampler(format="flt", layout="mono", rate=16000)
    with av.open(path) as container:
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def in_threads(one, workers, initializer=None):
    pool = ThreadPoolExecutor(workers, initializer=initializer)
    return lambda paths, beam: list(pool.map(one, paths, [beam] * len(paths)))


def speechkit_system(model, precision, mode):
    import speechkit

    settings = {"padding_stride": 1} if precision == "padding_stride=1" else {"precision": precision}
    asr = speechkit.load(model, language="en", **settings)

    def transcribe(paths, beam, options=None):
        """Without `options`, it does the peers' task: no times and no fallback."""
        if options is None:
            options = {"without_timestamps": True, "temperature": 0, "word_times": False}
        options = options | {"beam_size": beam if beam > 1 else None}
        if mode == "one by one":
            return [asr.transcribe(path, **options).text for path in paths]
        return [transcript.text for transcript in asr.transcribe(paths, **options)]

    return transcribe
