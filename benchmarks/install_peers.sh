#!/usr/bin/env bash
# Installs each peer of a model in a virtual environment of its own, and converts the model for it.
set -euo pipefail
model=${1:-openai/whisper-base}
mkdir -p "$(dirname "$0")/.peers"
cd "$(dirname "$0")/.peers"
export CI=true HF_HUB_DISABLE_TELEMETRY=1 # OpenVINO's telemetry is off wherever CI is set

install() {
    local name=$1
    shift
    [ -f "$name/installed" ] && return
    "${PYTHON:-python3}" -m venv "$name"
    "$name/bin/pip" install --quiet "$@"
    "$name/bin/pip" uninstall --quiet --yes torchvision # not needed, and it can fail to import
    touch "$name/installed"
}
out=$PWD/models/$(basename "$model")
mkdir -p "$out"

case $model in
*whisper*)
    install openvino openvino-genai "optimum-intel[openvino]" av "torch<2.15" # its export needs torch.jit.trace
    install faster-whisper faster-whisper transformers torch
    for format in fp16 int8; do
        openvino/bin/optimum-cli export openvino --model "$model" --weight-format $format "$out/openvino-$format"
    done
    faster-whisper/bin/ct2-transformers-converter --model "$model" --output_dir "$out/ctranslate2" --force \
        --copy_files tokenizer.json preprocessor_config.json
    ;;
*parakeet*)
    install nemo "nemo_toolkit[asr]" av onnx onnxruntime
    PYTHONPATH=../.. nemo/bin/python -m benchmarks.systems.encoders "$model" "$out"
    ;;
*wav2vec2*)
    install pyctcdecode pyctcdecode kenlm av
    ;;
espnet)
    install espnet --editable "../..[espnet,dev]"
    ;;
esac
