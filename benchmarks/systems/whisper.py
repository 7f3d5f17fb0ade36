"""Whisper's peers. All get the same task: English, no timestamps, no fallback, files in and text out."""

from queue import SimpleQueue

import numpy as np

from benchmarks.systems import CORES, in_threads, read


def openvino_system(model, precision, mode):
    import openvino_genai

    # It has no batches, so its best throughput is a pipeline a core.
    workers = 1 if mode == "one by one" else CORES
    settings = {"INFERENCE_NUM_THREADS": CORES // workers}
    if workers > 1:
        settings["ENABLE_CPU_PINNING"] = False
    if precision == "int8, fp32 hint":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    idle = SimpleQueue()
    for _ in range(workers):
        idle.put(openvino_genai.WhisperPipeline(model, "CPU", **settings))

    def one(path, beam):
        pipeline = idle.get()
        samples = read(path)
        options = {"language": "<|en|>", "task": "transcribe", "return_timestamps": len(samples) > 480_000}
        result = pipeline.generate(samples, num_beams=beam, **options)
        idle.put(pipeline)
        return result.texts[0]

    return in_threads(one, workers)


def faster_whisper_system(model, precision, mode):
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    workers = CORES if mode == "one a core" else 1
    whisper = WhisperModel(
        model, "cpu", compute_type=precision, cpu_threads=CORES // workers, num_workers=workers
    )
    options = {"language": "en", "without_timestamps": True, "temperature": 0}

    def one(path, beam):
        samples = read(path)
        engine = BatchedInferencePipeline(whisper) if len(samples) > 480_000 else whisper
        return "".join(segment.text for segment in engine.transcribe(samples, beam_size=beam, **options)[0])

    def batched(paths, beam):
        # Its batches are clips of one recording, so each file gets 30 s of one.
        clips = [read(path)[:480_000] for path in paths]
        joined = np.concatenate([np.pad(clip, (0, 480_000 - len(clip))) for clip in clips])
        spans = [{"start": 30 * i, "end": 30 * i + len(clip) / 16000} for i, clip in enumerate(clips)]
        segments, _ = BatchedInferencePipeline(whisper).transcribe(
            joined, clip_timestamps=spans, batch_size=16, beam_size=beam, **options
        )
        texts = [""] * len(paths)
        for segment in segments:
            texts[round(segment.start / 30)] += segment.text
        return texts

    return batched if mode == "batched" else in_threads(one, workers)
