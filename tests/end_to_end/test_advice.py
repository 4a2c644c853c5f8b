"""Every command, option and setting that a message or the manual names must exist."""

import ast
import json
import re
import sys

import click
import pytest

from agenthost.host.cli import main
from support.project import REPOSITORY

SOURCES = ("hookspecs/**/*.py", "host/**/*.py", "builtin_plugins/**/*.py")
PAGES = ("README.md", "agent.toml.example", "docs/**/*.md", "examples/*/*.md", "benchmarks/features.md")
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
ANY = "X"  # stands for a value that is filled into a message
# Options of other programs that are named without their program.
FOREIGN_OPTIONS = {
    *("--before", "--legacy-peer-deps", "--package", "--registry"),  # npx
    *("--exclude-newer", "--from", "--hash", "--prerelease", "--python", "--resolution", "--with"),  # uvx
    *("--header", "--layers", "--local-timezone", "--password", "--skip-prompt", "--user"),  # servers and scripts
}


def strings_in(node):
    """Yield each string in the code, and an f-string as one. Only a command's docstring counts, as that is its help."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else ANY for part in node.values)
        for part in node.values:
            if not isinstance(part, ast.Constant):
                yield from strings_in(part)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        is_command = "command" in "".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        for child in ast.iter_child_nodes(node):
            if is_command or not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)):
                yield from strings_in(child)


def messages_in(source):
    """Yield the strings that have several words, and the options of a function that builds our own command line."""
    module = ast.parse(source)
    yield from (text for text in strings_in(module) if " " in text)
    for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
        lists = (node.elts for node in ast.walk(function) if isinstance(node, ast.List | ast.Tuple))
        if any(getattr(items[0], "value", None) == "agenthost" for items in lists if items):
            yield from filter(OPTION.fullmatch, strings_in(function))


def as_prose(page):
    """Turn each command of a shell example into a code span, and drop other examples, which other tests run."""

    def spans(block):
        commands = re.split(r"\n|\||&&|;|\$\(| # ", block[2].replace("\\\n", " ").replace("`", ""))
        commands = (re.sub(r"^\s*(\$ |- run: |\w+=\S+ )*", "", command).strip() for command in commands)
        return " ".join(f"`{command}`" for command in commands if command.startswith("agenthost "))

    return re.sub(r"(?ms)^ *```(.*?)\n(.*?)^ *```", spans, page)


@pytest.fixture(scope="module")
def texts():
    """Each message of the source and each page of the manual, with its file."""
    found = []
    for pattern in (*SOURCES, *PAGES):
        for file in sorted(REPOSITORY.glob(pattern)):
            content = file.read_text("utf-8")
            parts = messages_in(content) if pattern in SOURCES else [as_prose(content)]
            found += [(file.relative_to(REPOSITORY).as_posix(), text) for text in parts]
    return found


@pytest.fixture
def commands(project, monkeypatch):
    """The options of each real command, by its words."""
    monkeypatch.chdir(project.dir)
    monkeypatch.setattr(sys, "argv", ["agenthost"])
    found, pending = {}, [((), main.agenthost)]
    for words, command in pending:
        context = click.Context(command, help_option_names=["-h", "--help"])
        found[words] = {name for each in command.get_params(context) for name in (*each.opts, *each.secondary_opts)}
        if isinstance(command, click.Group):
            pending += [((*words, name), command.get_command(context, name)) for name in command.list_commands(context)]
    return found | {("count",): set()}  # which the guide to extensions adds


def wrong_command_lines(text, commands):
    """Yield each command that does not exist, and each option that its command, or else every command, lacks."""
    every_option = FOREIGN_OPTIONS.union(*commands.values())
    yield from set(OPTION.findall(re.sub(r"`[^`]*`", "", text))) - every_option
    for span in re.findall(r"`([^`]+)`", text):
        words = span.partition(" -- ")[0].split() or [""]
        is_ours = words[0] == "agenthost"
        words = words[is_ours:]
        command = max((name for name in commands if tuple(words[: len(name)]) == name), key=len)
        options = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        if command or is_ours:
            takes_a_command = any(name[:-1] == command for name in commands if name)
            following = "".join(words[len(command) : len(command) + 1])
            if takes_a_command and is_ours and re.fullmatch(r"[a-z-]+", following) and following not in options:
                yield span
            known = commands[command] if command else every_option
            yield from (f"{' '.join(command)} {option}" for option in options if option.rstrip("]),") not in known)
        elif words[0].startswith("--"):
            yield from set(OPTION.findall(span)) - every_option


class Settings:
    """The schema of agent.toml."""

    def __init__(self, schema):
        self.schema = schema
        self.tables = [schema, *schema["$defs"].values()]

    def has(self, table, keys):
        if not keys or table is True:
            return True
        if "$ref" in table:
            return self.has(self.schema["$defs"][table["$ref"].rpartition("/")[2]], keys)
        if "anyOf" in table:
            return any(self.has(choice, keys) for choice in table["anyOf"])
        inner = table.get("properties", {}).get(keys[0], table.get("additionalProperties", False))
        if inner is False:
            return keys[0].isupper() or keys[0] == "*"  # a placeholder
        return self.has(inner, keys[1:])

    def wrong_keys(self, text):
        """Yield each `table.key` that does not exist, and each key that is not in the [table] it is said to be in."""
        paths = re.findall(r"[`\[]([a-z_]+(?:\.[\w*-]+)+)(?=[`\]]| =)", text)
        paths += [f"{table}.{key}" for table, key in re.findall(r"\[([\w.-]+)\] (\w+) = ", text)]
        placed = re.findall(r"`([\w.]+)(?: = [^`]*)?` (?:under|in|to) `?\[([\w.-]+)\]", text)
        paths += [f"{table}.{key}" for key, table in placed]
        for path in paths:
            keys = path.split(".")
            starts = [table for table in self.tables if keys[0] in table.get("properties", ())]
            is_setting = keys[0] in self.schema["properties"] or keys[0] in ("sandbox", "oauth")
            is_file = re.search(r"\.(toml|lock|packages|json|local)\b", path)
            if is_setting and not is_file and not any(self.has(table, keys) for table in starts):
                yield path


@pytest.fixture(scope="module")
def settings():
    """test_config.py holds the published schema to the real one."""
    return Settings(json.loads((REPOSITORY / "docs" / "agent.schema.json").read_bytes()))


def test_every_command_and_option_that_is_named_exists(texts, commands):
    assert not [f"{file}: {wrong}" for file, text in texts for wrong in wrong_command_lines(text, commands)]


def test_every_setting_that_is_named_exists(texts, settings):
    assert not [f"{file}: {wrong}" for file, text in texts for wrong in settings.wrong_keys(text)]


@pytest.mark.parametrize(
    "source",
    [
        'f"Run `agenthost upgrade {name}`."',
        '"Run `agenthost marketplace delete`."',
        '"Run `agenthost sync --allow-scripts`."',
        '"Try `lock --sandbox`."',
        '"Run this again with --surely."',
        '"Run this again with `--surely`."',
        'def advise():\n    return ["agenthost", "trust"] + ["--plugin-root", root]',
        '"Raise `agent.max_steps`."',
        '"Set `sandbox.internet = true`."',
        'f"Set `hook = false` under [plugins.{name}]."',
        '"Set [shell] on = true."',
    ],
)
def test_wrong_advice_is_found(source, commands, settings):
    [text] = messages_in(source if source.startswith("def") else f"say({source})")
    assert [*wrong_command_lines(text, commands), *settings.wrong_keys(text)]
