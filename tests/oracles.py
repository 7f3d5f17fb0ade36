import torch
import transformers


def transformers_tokens(name, clips, prompt=None):
    """Greedy English tokens without timestamps, in fp32."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    options = {"language": "en", "task": "transcribe"} if model.generation_config.is_multilingual else {}
    if prompt:
        options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
    tokens = []
    for start in range(0, len(clips), 8):
        arrays = [clip.numpy() for clip in clips[start : start + 8]]
        features = processor(arrays, sampling_rate=16_000, return_tensors="pt").input_features
        tokens += model.generate(features, **options).tolist()
    return [[token for token in row if token < processor.tokenizer.eos_token_id] for row in tokens]


@torch.no_grad()
def transformers_frame_tokens(name, clips):
    """Greedy tokens of a CTC or transducer model, in fp32 and a clip at a time."""
    config, processor = (
        transformers.AutoConfig.from_pretrained(name),
        transformers.AutoProcessor.from_pretrained(name),
    )
    model = getattr(transformers, config.architectures[0]).from_pretrained(name, dtype=torch.float32)
    blank, tokens = getattr(config, "blank_token_id", config.pad_token_id), []
    for clip in clips:
        inputs = processor(clip.numpy(), sampling_rate=16_000, return_tensors="pt")
        labels = model.generate(**inputs) if model.can_generate() else model(**inputs).logits.argmax(2)
        labels = labels.sequences[0] if hasattr(labels, "sequences") else labels[0].unique_consecutive()
        tokens.append(labels[labels != blank].tolist())
    return tokens


def ctc_likelihood(log_probs, tokens, blank):
    lengths = torch.tensor(len(log_probs)), torch.tensor(len(tokens))
    return -torch.nn.functional.ctc_loss(
        log_probs, torch.tensor(tokens, dtype=torch.long), *lengths, blank, "sum"
    ).item()
