"""Reads the text that is piped into `run`."""

import os
import stat
import sys

import anyio

from agenthost.builtin_plugins.commands._common.inputs import MAX_BYTES, within_limit
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import UsageFault
from agenthost.host import notice

REMINDER_SECONDS = 2.0


def _read_to_end() -> bytes:
    """Read standard input to its end, or to just over the size limit.

    It avoids `sys.stdin`, whose lock an abandoned thread would still hold when Python exits.
    """
    content = bytearray()
    while len(content) <= MAX_BYTES:
        chunk = os.read(sys.stdin.fileno(), 1 << 16)
        if not chunk:
            break
        content += chunk
    return bytes(content)


async def _remind() -> None:
    await anyio.sleep(REMINDER_SECONDS)
    notice("Waiting for piped input to end. If there is none, close it, as with `</dev/null`.")


async def piped_text() -> str:
    """Return the text on standard input, which is empty if that is a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    status = os.fstat(sys.stdin.fileno())
    if stat.S_ISREG(status.st_mode) or os.path.samestat(status, os.stat(os.devnull)):  # these never wait
        content = _read_to_end()
    else:
        async with in_background(_remind):
            content = await anyio.to_thread.run_sync(_read_to_end, abandon_on_cancel=True)
    if b"\0" in within_limit(content, "The piped input"):
        raise UsageFault(
            "The piped input is not UTF-8 text: it has a NUL byte, as UTF-16 and binary data do. "
            "Convert it, or give an image with --attach."
        )
    text = content.decode("utf-8-sig", "replace")  # a log has stray bytes, and `head -c` cuts a character in two
    if "\ufffd" in text[:-1] and "\ufffd".encode() not in content:
        notice("warning: some of the piped input is not UTF-8, and was replaced. Convert it, as with `iconv`.")
    return text
