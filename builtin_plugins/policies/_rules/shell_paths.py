"""Works out which folders a shell line may work in, and which files its well-known commands read and write."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agenthost.builtin_plugins.policies._rules import UNKNOWN
from agenthost.builtin_plugins.policies._rules.shell import Command, Line, Word
from agenthost.builtin_plugins.support.platforms import from_bash

MAX_FOLDERS = 64
MAX_MATCHES = 1000  # of one wildcard
_TAKE_A_SCRIPT = {"awk", "egrep", "fgrep", "grep", "jq", "rg", "sed"}  # their first operand is no file
_WRITERS = {"cp", "mkdir", "mv", "rm", "rmdir", "tee", "touch"}
_READERS = {
    *("base64", "cat", "cmp", "column", "comm", "cut", "diff", "file", "find", "head", "hexdump", "less", "ls", "more"),
    *("nl", "od", "paste", "sort", "stat", "strings", "tac", "tail", "uniq", "wc", "xxd", *_TAKE_A_SCRIPT, *_WRITERS),
}


def cd_target(command: Command) -> str:
    """Return the folder of a command that is just `cd FOLDER`, and otherwise an empty string."""
    words = command.words
    is_plain = len(words) == 2 and words[0] == Word("cd") and words[1].is_known and not command.assignments
    return from_bash(words[1].text) if is_plain and not words[1].text.startswith(("-", "~")) else ""


def reachable_folders(line: Line, start: Path) -> list[Path]:
    """List where the line's `cd` commands may lead, with links resolved. Any of them may fail, or be repeated."""
    targets, folders = set(filter(None, map(cd_target, line.commands))), [Path(os.path.realpath(start))]
    for folder in folders:  # the list grows
        if len(folders) <= MAX_FOLDERS and os.path.isdir(folder):
            folders += {Path(os.path.realpath(folder / target)) for target in targets} - set(folders)
    return folders


def _operands(command: Command, *, written: bool) -> list[Word]:
    """Return the words of a command that name the files it writes, or else all of its files."""
    program = command.program
    options = [word.text for word in command.words[1:] if word.text.startswith("-")]
    operands = [word for word in command.words[1:] if not word.text.startswith("-")]
    if program in _TAKE_A_SCRIPT and not any(re.match("-[ef]|--(regexp|expression|file)", each) for each in options):
        operands = operands[1:]
    if not written:
        return operands if program in _READERS else []
    if program == "cp" and not any(re.match("-t|--target", each) for each in options):
        return operands[-1:]
    edits_in_place = program == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in options)
    return operands if program in _WRITERS or edits_in_place else []


def named_paths(line: Line, start: Path, *, written: bool) -> Iterator[str]:
    """Yield the paths that the line visibly writes, or else all that it visibly uses. A program can open any other."""
    words = [word for command in line.commands for word in _operands(command, written=written)]
    words += [word for operator, word in line.redirects if ">" in operator or not written]
    for folder, word in itertools.product(reachable_folders(line, start), words):
        text = os.path.expanduser(from_bash(word.text.replace(UNKNOWN, "?")))
        yield str(folder / text)
        matches = glob.iglob(text, root_dir=folder) if word.expands else ()
        yield from (str(folder / name) for name in itertools.islice(matches, MAX_MATCHES))
