"""What every transport does to the bytes that a server sends."""

import re

from agenthost.hookspecs import Fault

MAX_MESSAGE_BYTES = 32 << 20
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def too_large() -> Fault:
    return Fault(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB. Ask it for less at a time.")


def too_many_requests() -> Fault:
    return Fault("it sends requests faster than it takes the answers. Report this to its authors.")


def repaired(data: bytes | bytearray) -> str:
    """JSON text in which bad UTF-8 and halves of surrogate pairs are replaced, as the SDK's parser refuses both."""
    text = data.decode("utf-8-sig", errors="replace")
    if "\\ud" in text or "\\uD" in text:
        return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text)
    return text
