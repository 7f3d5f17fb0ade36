"""One system under test, in its own environment. Reads a JSON job a line, and answers in a line."""

import json
import os
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

SYSTEMS = {
    "speechkit": ":speechkit_system",
    "OpenVINO": ".whisper:openvino_system",
    "faster-whisper": ".whisper:faster_whisper_system",
    "transformers": ".encoders:transformers_system",
    "ONNX Runtime": ".encoders:onnx_encoder_system",
    "speechkit search": ".transducers:speechkit_search_system",
    "speechkit CTC search": ".ctc:speechkit_ctc_system",
    "pyctcdecode": ".ctc:pyctcdecode_system",
    "NeMo search": ".transducers:nemo_search_system",
}


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some peers log to stdout
    run = resolve_name(f"benchmarks.systems{SYSTEMS[sys.argv[1]]}")(*sys.argv[2:])
    print("loaded", file=answers)
    for line in sys.stdin:
        started = time.perf_counter()
        texts = run(**json.loads(line))
        seconds = time.perf_counter() - started
        print(json.dumps({"seconds": seconds, "texts": texts, "megabytes": peak_megabytes()}), file=answers)
