"""Changing a person's agent.toml, and nothing in it that the change does not need."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from agenthost.hookspecs import Config, Fault, Host
from agenthost.host import trust
from agenthost.host.config import parse_config, read_text
from agenthost.host.folders import private_folder, write_atomically

LOCK_SECONDS = 120


@contextmanager
def edit_config(host: Host, view: Callable[[Config], Host]) -> Iterator[Any]:
    """`view` gives a silent host for another config, which is how trust is judged before and after."""
    import filelock
    import tomlkit

    path, trusted = host.config.path, host.config.trusted
    lock = filelock.FileLock(private_folder(host.folders.project) / "edit.lock", timeout=LOCK_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Fault(f"{path}: another agenthost command is still changing it. Try again when that ends.") from None
    try:
        before = read_text(path)
        was_accepted = trust.is_accepted(view(parse_config(before, path, trusted)))
        document = tomlkit.parse(before.replace("\r\n", "\n"))
        yield document
        after = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in before else "\n")
        config = parse_config(after, path, trusted)
        if after != before:
            has_mark = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
            write_atomically(path, "\ufeff" * has_mark + after, private=False)
        if was_accepted:
            trust.accept(view(config))
    finally:
        lock.release()
