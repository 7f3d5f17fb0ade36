"""Transcribing with Whisper: its windows, prompts and fallback."""
