"""Follows a page of the manual as a reader would: in a shell on a terminal, with a scripted model.

| A block of the page | Is |
|---|---|
| `LANGUAGE title="PATH"` | Written to that file. With `before="TEXT"`, it is put into the file before that text |
| `toml merge="PATH"` | Merged into that file, key by key |
| `console` | Typed, one `$` command at a time. A question gets the answer that the page shows after it |

Each line that the page shows must be in the output, in that order. `...` stands for any text, and numbers, ids and
spacing may differ. A command must exit with 0, unless it ends in a comment such as `# exits with 4`.
"""

import json
import re
import shlex
import tomllib

import pexpect
import pytest
import tomli_w

from agenthost.host.testing import chunk, sse
from support.project import REPOSITORY, need

BLOCK = re.compile(r"(?ms)^```(\w*) ?([^\n]*)\n(.*?)^```")
COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")
QUESTION = r"\[(?:y/N|Y/n|[a-z]+(?: / [a-z]+)+)\]:? "
ID = re.compile(r"apr_[0-9a-f]{16}|resp_[0-9a-f]+|\d{8}-\d{6}-[0-9a-f]{6}")


def blocks(page, label):
    """List the text of a page's code blocks that have this label. The page's path starts at the repository."""
    found = BLOCK.findall((REPOSITORY / page).read_text("utf-8"))
    return [text for language, options, text in found if f"{language} {options}".strip() == label]


def answer_by_prompt(model, script):
    """Make the model answer from `script`, which maps a part of a prompt to its replies: calls, and then a text."""

    def answer(exchange):
        model.then(answer)
        messages = exchange.body["messages"]
        start = max(at for at, message in enumerate(messages) if message["role"] == "user")
        replies = next(replies for part, replies in script.items() if part in json.dumps(messages[start]))
        turn = sum(message["role"] == "assistant" for message in messages[start:])
        if isinstance(replies[turn], str):
            delta = {"content": replies[turn]}
        else:
            function = {"name": replies[turn][0], "arguments": json.dumps(replies[turn][1])}
            delta = {"tool_calls": [{"index": 0, "id": f"call_{len(messages)}", "function": function}]}
        usage = {"prompt_tokens": len(exchange.raw) // 4, "completion_tokens": len(json.dumps(delta)) // 4}
        exchange.reply(sse(chunk(delta, "stop"), {"choices": [], "usage": usage}, "[DONE]"))

    for _ in range(8):  # as many as may arrive at once
        model.then(answer)


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


def loosely(line):
    return " ".join(re.sub(r"\b[0-9a-f]{6,}\b|\d+(?:[.,]\d+)*", "0", ID.sub("ID", line)).split())


def first_missing(shown, output):
    """Return the first line of `shown` that the output lacks after those before it, or None."""
    lines = map(loosely, output.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        pattern = re.compile(".*".join(re.escape(loosely(part)) for part in line.split("...")))
        if line.strip() != "..." and not any(map(pattern.fullmatch, lines)):
            return line
    return None


class Reader:
    """A reader's shell, which starts in a home folder that has a clone of the repository as ~/agenthost.

    `stand_ins` maps what a page spells, such as a host, to what takes its place here.
    """

    def __init__(self, project, model):
        self.home, self.stand_ins = project.home, {}
        (self.home / "agenthost").symlink_to(REPOSITORY)
        self.env = project.env | {"OPENAI_API_KEY": "not-a-real-key", "OPENAI_BASE_URL": model.url}
        self.env |= {"TERM": "dumb", "PS1": "<$? $PWD>$ ", "PS2": "", "HISTFILE": ""}
        self.env |= {f"GIT_{role}_{key}": "you" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        self.shell = None

    def start(self):
        if not hasattr(pexpect, "spawn"):
            pytest.skip("this system has no pseudo-terminals")
        options = {"cwd": self.home, "env": self.env, "encoding": "utf-8", "timeout": 200, "dimensions": (50, 100)}
        self.shell = pexpect.spawn(need("bash"), ["--norc", "--noediting"], **options)
        self.shell.delaybeforesend = None
        self.read_to_prompt([])

    def close(self):
        if self.shell:
            self.shell.close(force=True)  # the hang-up ends its background jobs

    def read_to_prompt(self, answers):
        """Answer each question in turn, and return the output and the exit code."""
        output = ""
        while self.shell.expect([r"<(\d+) ([^\n>]*)>\$ ", QUESTION + "$"]):
            output += self.shell.before + self.shell.after
            assert answers, f"The page does not answer this question:\n{output}"
            self.shell.sendline(answers.pop(0))
        self.cwd = self.home / self.shell.match[2]
        return (output + self.shell.before).replace("\r\n", "\n"), int(self.shell.match[1])

    def here(self, text):
        for spelled, actual in self.stand_ins.items():
            text = text.replace(spelled, actual)
        return text

    def as_on_the_page(self, text):
        for spelled, actual in (self.stand_ins | {"/home/you": str(self.home)}).items():
            text = text.replace(actual, spelled)
        return text

    def type(self, command, answers=()):
        self.shell.sendline(self.here(command))
        output, code = self.read_to_prompt(list(answers))
        output = output.split("\n", command.count("\n") + 1)[-1]  # without the terminal's echo
        if command.endswith("&"):  # a server, whose first line says that it listens
            self.shell.expect(r"http://.*\n")
            output = self.shell.before + self.shell.after.replace("\r\n", "\n")
        return output, code

    def run(self, command, shown):
        output, code = self.type(command, re.findall(rf"(?m){QUESTION}(.+)$", shown))
        for spelled in ID.findall(shown):  # later commands name the page's ids
            alike = [each for each in ID.findall(output) if each[:2] == spelled[:2]]
            if alike and spelled not in self.stand_ins:
                self.stand_ins[spelled] = alike[0]
        output = self.as_on_the_page(output)
        print(f"$ {command}\n{output}", end="")
        assert code == int((re.findall(r"# exits with (\d+)$", command) or [0])[0]), command
        assert first_missing(shown, output) is None, command

    def follow(self, page):
        self.start()
        for language, options, text in BLOCK.findall((REPOSITORY / page).read_text("utf-8")):
            options = dict(option.split("=") for option in shlex.split(options))
            if language == "console":
                for command, shown in COMMAND.findall(text):
                    self.run(command, shown)
            elif "merge" in options:
                file = self.cwd / options["merge"]
                file.write_text(tomli_w.dumps(merged(tomllib.loads(file.read_text()), tomllib.loads(self.here(text)))))
            elif "title" in options:
                file = self.cwd / options["title"]
                file.parent.mkdir(parents=True, exist_ok=True)
                if "before" in options:
                    text = file.read_text("utf-8").replace(options["before"], text + options["before"], 1)
                file.write_text(self.here(text), "utf-8")
