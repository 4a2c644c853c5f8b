"""Estimating tokens, with no tokenizer."""

BYTES_PER_TOKEN = 4


def text_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN
