"""Finds every command that a line of bash would run.

tree-sitter's grammar is made for editors, and reads a few things differently from bash. So only listed constructs count
as understood, and any text that the tree does not account for makes the line unknown.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agenthost.builtin_plugins.policies._rules import UNKNOWN
from agenthost.builtin_plugins.support.platforms import program_name

_MAX_CHARACTERS = 100_000
_BASH = Language(tree_sitter_bash.language())
_MAX_NODES = 20_000
_MAX_DEPTH = 60
_GROUPS = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "do_group"}
_GROUPS |= {"if_statement", "elif_clause", "else_clause", "while_statement", "variable_assignments"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_VARIABLE = re.compile(r"\$(\w+|[@*#?$!-]|\{\w+\})")
_TAKE_VARIABLE_NAMES = {"getopts", "let", "read", "wait"}  # bash evaluates a name such as `a[$(command)]`


@dataclass(frozen=True)
class Word:
    """One word of a command, without its quotes."""

    text: str
    expands: bool = False  # it has a wildcard or braces, which the shell may replace

    @property
    def is_known(self) -> bool:
        """Whether the word's value is known before the line runs."""
        return not self.expands and UNKNOWN not in self.text


@dataclass(frozen=True)
class Command:
    """One simple command, with the variable assignments in front of it."""

    words: tuple[Word, ...]
    assignments: tuple[str, ...] = ()
    needs_rule: bool = True  # false for what only a deny or ask rule can be about, such as `time`

    @property
    def program(self) -> str:
        """The name of the program that it runs, however that is spelled. It is empty if it only sets a variable."""
        return program_name(self.words[0].text) if self.words else ""

    @cached_property
    def text(self) -> str:
        """The assignments and the words as one line, quoted only where needed. Rules are matched against it."""
        return " ".join([*self.assignments, *(quote(word.text) for word in self.words)])


@dataclass
class Line:
    """The commands that were found in a shell line, and how far that list can be relied on."""

    commands: list[Command] = field(default_factory=list)
    redirects: list[tuple[str, Word]] = field(default_factory=list)  # each operator, with the file that it names
    doubt: str = ""  # why allowing each of its commands is not enough to allow the line
    incomplete: bool = False  # it may run commands that are not among `commands`


@dataclass(frozen=True)
class Wrapper:
    """The command-line syntax of a program that runs another command."""

    flags: str = ""  # a regular expression for its options that are a single word
    options_with_value: str = ""  # a regular expression for its options that take the next word as a value
    operands: int = 0  # words between the options and the command
    harmless: bool = False  # it changes nothing that matters about the command, so it needs no rule of its own

    def command_start(self, words: Sequence[str]) -> int | None:
        """Return the index of the wrapped command's first word, or None if an unknown option comes before it."""
        index = 1
        while index < len(words):
            word = words[index]
            if word == "--":
                return index + 1 + self.operands
            if self.options_with_value and re.fullmatch(self.options_with_value, word):
                index += 2
            elif self.flags and re.fullmatch(self.flags, word):
                index += 1
            elif word.startswith("-"):
                return None
            else:
                break
        return index + self.operands


_WRAPPERS = {
    "builtin": Wrapper(),
    "busybox": Wrapper(),
    "command": Wrapper("-p"),
    "doas": Wrapper("-n", "-u"),
    "env": Wrapper(r"-[i0v]*|--ignore-environment|-u.+|--unset=.+|(?s:\w+=.*)", "-u|--unset|-C|--chdir"),
    "exec": Wrapper("-[cl]+", "-a"),
    "nice": Wrapper(r"-n?-?\d+|--adjustment=.+", "-n", harmless=True),
    "nohup": Wrapper(),
    "setsid": Wrapper("-[cfw]+"),
    "stdbuf": Wrapper("-[ioe].+", "-[ioe]", harmless=True),
    "sudo": Wrapper(r"-[AbEHnPS]+|--user=.+|(?s:\w+=.*)", "-[ugD]|--user"),
    "time": Wrapper("-p", harmless=True),
    "timeout": Wrapper("-v|--foreground|--preserve-status|-[ks].+|--(signal|kill-after)=.+", "-[ks]", 1, True),
    "xargs": Wrapper("-[0rtpx]+|--null|--no-run-if-empty|-[dILnPs].+|--max-(args|procs)=.+", "-[adEILnPs]"),
}
_SHELLS = {"ash", "bash", "dash", "fish", "ksh", "sh", "zsh"}
# These programs run a command too, but their arguments are not parsed here.
_OTHER_RUNNERS = {
    *("alias", "bind", "chroot", "chrt", "compgen", "complete", "coproc", "enable", "fc", "flock", "hash", "ionice"),
    *("ltrace", "mapfile", "nsenter", "parallel", "readarray", "runuser", "script", "ssh", "strace", "su", "taskset"),
    *("trap", "unshare", "watch"),
    *("cmd", "winpty", "wsl"),  # on Windows
}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}


def quote(word: str) -> str:
    """Quote a word only if it is empty or has a space, a quote or a backslash, so that patterns can be plain."""
    return shlex.quote(word) if not word or re.search(r"""[\s'"\\]""", word) else word


def parse_bash(source: bytes) -> Node:
    """Return the root of a script's syntax tree."""
    return Parser(_BASH).parse(source).root_node


def read_line(text: str) -> Line:
    """Parse a line of bash into the commands that it would run."""
    reader = _Reader()
    try:
        reader.read(text)
    except _TooComplex:
        reader.mark_incomplete("it is too long or too deeply nested to judge")
    return reader.line


class _TooComplex(Exception):
    """A line is too long, or too deeply nested, to be read."""


def _node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _gaps(node: Node) -> list[bytes]:
    """Return the text before, between and after a node's children."""
    text, start = node.text or b"", node.start_byte
    edges = [0, *(edge - start for child in node.children for edge in (child.start_byte, child.end_byte)), len(text)]
    return [text[begin:end] for begin, end in zip(edges[::2], edges[1::2], strict=True)]


class _Reader:
    """Walks a line's syntax tree, and collects its commands in `line`."""

    def __init__(self) -> None:
        self.line = Line()
        self._nodes = self._depth = 0

    def add_doubt(self, why: str) -> None:
        """Record why rules for the line's commands cannot allow it. The first reason is kept."""
        self.line.doubt = self.line.doubt or why

    def mark_incomplete(self, why: str = "a part of it cannot be judged") -> None:
        """Record that the line may run commands that were not found."""
        self.add_doubt(why)
        self.line.incomplete = True

    def _count_node(self) -> None:
        """Count one more node as read, and raise `_TooComplex` past the limit on their number or depth."""
        self._nodes += 1
        if self._nodes > _MAX_NODES or self._depth > _MAX_DEPTH:
            raise _TooComplex

    def read(self, text: str) -> None:
        """Parse a script, and add its commands to `line`. Also called for a script within it, as that of `eval`."""
        if len(text) > _MAX_CHARACTERS:
            raise _TooComplex
        if re.search(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]", text):
            self.mark_incomplete("it holds control characters")
        if re.search(r"\S\\\n\S", text):  # bash joins the two halves into one word, and the grammar does not
            self.mark_incomplete()
            text = text.replace("\\\n", "")
        source = text.encode(errors="replace")
        root = parse_bash(source)
        if root.has_error or source[: root.start_byte].strip():
            self.mark_incomplete("it could not be parsed")
        self._read_statement(root)

    def _check_gaps(self, node: Node, allowed: bytes = rb"([ \t\n]|\\\n)*") -> None:
        """Mark the line as incomplete if a node has text that none of its children accounts for."""
        if not all(re.fullmatch(allowed, gap) for gap in _gaps(node)):
            self.mark_incomplete()

    def _read_statement(self, node: Node, trailing: Sequence[Word] = ()) -> None:
        """Read a statement. `trailing` are arguments after a redirection, which belong to its last command."""
        self._count_node()
        self._depth += 1
        children = node.named_children
        if node.type in ("command", "declaration_command", "unset_command"):
            self._read_simple_command(node, trailing)
        elif node.type == "redirected_statement":
            self._check_gaps(node, rb"([ \t]|\\\n)*")
            after = [word for child in children if child.type in _REDIRECTS for word in self._read_redirect(child)]
            bodies = [child for child in children if child.type not in _REDIRECTS]
            for body in bodies:
                self._read_statement(body, [*after, *trailing])
            if not bodies:
                self._add_command([*after, *trailing])
        elif node.type == "variable_assignment":
            self.line.commands.append(Command((), (self._read_assignment(node),)))
            self._add_command(trailing)
        elif node.type == "for_statement":
            self._read_for_loop(node)
        elif (node.type in _GROUPS or node.type in _SUBSTITUTIONS) and not _node_text(node).startswith("(("):
            self._check_gaps(node)
            for child in children:
                self._read_statement(child, trailing if child == children[-1] else ())
        elif node.type == "comment":
            before = node.prev_sibling
            if before and before.end_byte == node.start_byte and before.is_named:  # to bash, `#` within a word is text
                self.mark_incomplete()
        elif node.type in _REDIRECTS:
            self._add_command(self._read_redirect(node))
        else:
            self._read_unsupported(node)
        self._depth -= 1

    def _read_unsupported(self, node: Node) -> None:
        """Read a construct that is not understood, such as a function or a test, for the commands within it."""
        self.add_doubt("a part of it cannot be judged")
        if node.type in ("word", "regex", "extglob_pattern", "raw_string") and re.search(r"\$\(|`", _node_text(node)):
            self.mark_incomplete()
        if node.type in _SUBSTITUTIONS:
            self._read_word(node)
            return
        for child in node.named_children:
            self._read_statement(child)

    def _read_for_loop(self, node: Node) -> None:
        """Read a `for` loop, whose children are its variable, its words and its body."""
        for index, child in enumerate(node.named_children):
            if index == 0 and not re.fullmatch("[a-z]+", _node_text(child)):  # such as PATH or http_proxy
                self.add_doubt("it sets a variable that programs may read")
            elif child.type in ("do_group", "comment"):
                self._read_statement(child)
            elif index:
                self._read_word(child)

    def _read_assignment(self, node: Node) -> str:
        """Read a variable's assignment, and return it as NAME=VALUE."""
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name is None or name.type != "variable_name":
            self._read_unsupported(node)
            return UNKNOWN
        text = self._read_word(value).text if value else ""
        return f"{_node_text(name)}={quote(text) if text else ''}"

    def _read_redirect(self, node: Node) -> list[Word]:
        """Read a redirection, and return the command's arguments that follow it."""
        if node.type == "heredoc_redirect":
            return self._read_heredoc(node)
        self._check_gaps(node, rb"[ \t]*")
        operator = next((child.type for child in node.children if not child.is_named), "")
        words = [self._read_word(child) for child in node.named_children if child.type != "file_descriptor"]
        if operator in (">&-", "<&-"):
            return words
        target = words[0].text if words else ""
        is_stream = target == "/dev/null" or (operator in (">&", "<&") and target.isdigit())
        if not is_stream and operator != "<<<":
            self.add_doubt("it redirects to or from a file")
            self.line.redirects += [(operator, word) for word in words[:1]]
        return words[1:]

    def _read_heredoc(self, node: Node) -> list[Word]:
        """Read a here-document, and return the command's arguments that follow its start."""
        parts = {child.type: _node_text(child) for child in node.children}
        start, body = parts.get("heredoc_start", ""), parts.get("heredoc_body", "")
        delimiter = re.fullmatch(r"""(['"]?)(\w+)\1""", start)
        # The grammar also ends it at a line that merely starts with the delimiter, and misses some substitutions.
        lines = _node_text(node).split("\n")[1:]
        ends = [line for line in lines if delimiter and line.lstrip().startswith(delimiter[2])]
        is_plain = delimiter and ends == [delimiter[2]] and (delimiter[1] or not re.search(r"[`\\]|\$[({\[]", body))
        if not is_plain:
            self.mark_incomplete()
        words = []
        for index, child in enumerate(node.children):
            if node.field_name_for_child(index) == "argument":
                words.append(self._read_word(child))
            elif child.type in _REDIRECTS:
                words += self._read_redirect(child)
            elif child.type == "heredoc_body":
                for inner in child.named_children:
                    if inner.type in _SUBSTITUTIONS:
                        self._read_statement(inner)
            elif child.is_named and child.type not in ("heredoc_start", "heredoc_end", "file_descriptor"):
                self._read_statement(child)
        return words

    def _read_word(self, node: Node) -> Word:
        """Return a word without its quotes, and record the commands of any substitution in it."""
        self._count_node()
        kind, source = node.type, _node_text(node)
        if kind in ("word", "number", "variable_name", "==", "=~", "$") and not node.named_children:
            bare = re.sub(r"\\[^\n]", "", source)
            if re.search(r"""[\s`'"();&|<>\\]""", bare):
                self.mark_incomplete()
            text = re.sub(r"\\(.)", r"\1", source)
            return Word(text + UNKNOWN if "$" in bare else text, bool(re.search(r"[*?\[{]", bare)))
        if kind == "raw_string":
            return Word(source[1:-1])
        if kind == "string":
            return self._read_double_quoted(node)
        if kind in ("concatenation", "command_name"):
            self._check_gaps(node, b"")
            parts = [self._read_word(child) for child in node.children]
            text = "".join(part.text for part in parts)
            return Word(text, any(part.expands for part in parts) and text != "{}")
        if kind in _SUBSTITUTIONS:
            self._read_statement(node)
            if source.startswith("`") and re.search(r"[`\\]", source[1:-1]):  # the grammar merges and misreads these
                self.mark_incomplete()
                for piece in source.replace("\\`", "`").split("`"):
                    self.read(piece)
        elif not (_VARIABLE.fullmatch(source) or kind in ("ansi_c_string", "brace_expression")):
            self._read_unsupported(node)
        return Word(UNKNOWN)

    def _read_double_quoted(self, node: Node) -> Word:
        """Read a string in double quotes, as the literal text between its expansions and each of those."""
        data, pieces, position = node.text or b"", [], 1
        for child in [*(child for child in node.named_children if child.type != "string_content"), None]:
            end = child.start_byte - node.start_byte if child else len(data) - 1
            literal = data[position:end].decode(errors="replace")
            if re.search(r"`|\$[\w({\[]", re.sub(r"(?s)\\.", "", literal)):
                self.mark_incomplete()
            pieces.append(re.sub(r'\\([$`"\\])|\\\n', r"\1", literal))
            if child:
                pieces.append(self._read_word(child).text)
                position = child.end_byte - node.start_byte
        return Word("".join(pieces))

    def _read_simple_command(self, node: Node, trailing: Sequence[Word]) -> None:
        """Read one command with its assignments and redirections. `export` and `unset` count as commands."""
        self._check_gaps(node, rb"([ \t]|\\\n)*")
        words: list[Word] = []
        assignments = []
        end = -1
        for child in node.children:
            if child.type in _REDIRECTS:
                words += self._read_redirect(child)
                continue
            if child.start_byte == end:  # bash reads one word here
                self.mark_incomplete()
            end = child.end_byte
            if child.type == "variable_assignment" and not words:
                assignments.append(self._read_assignment(child))
            elif child.type == "variable_assignment":
                words.append(Word(self._read_assignment(child)))
            elif node.type != "command" and not words:
                words.append(Word(_node_text(child)))
            else:
                words.append(self._read_word(child))
        if node.type != "command" and any(re.search(r"^-|[\[\0]", word.text.partition("=")[0]) for word in words):
            self.add_doubt("a part of it cannot be judged")
        self._add_command([*words, *trailing], assignments)

    def _add_command(self, words: Sequence[Word], assignments: Sequence[str] = ()) -> None:
        """Record a command, and those that it runs in turn."""
        self._count_node()
        if not words:
            self.line.commands += [Command((), (assignment,)) for assignment in assignments]
            return
        texts = [word.text for word in words]
        program = program_name(texts[0])
        wrapper = _WRAPPERS.get(program)
        is_harmless = texts == ["cat"] or (wrapper is not None and wrapper.harmless and program == texts[0])
        self.line.commands.append(Command(tuple(words), tuple(assignments), bool(assignments) or not is_harmless))
        self._depth += 1
        if not words[0].is_known:
            self.mark_incomplete("its command is known only when it runs")
        elif program == "command" and texts[1:2] in (["-v"], ["-V"]):
            pass  # it only looks the name up
        elif wrapper:
            self._unwrap(program, words)
        elif program in _SHELLS:
            self._read_shell_call(program, words)
        elif program == "eval":
            self._read_as_script(words[1:])
        elif program == "find":
            self._read_find_actions(words)
        elif program in _OTHER_RUNNERS or texts[0] in ("{", "!", "if", "while", "until"):  # as after `time`
            self._guess_commands(words)
        elif program in (".", "source") and any(UNKNOWN in text or text.startswith("/dev/") for text in texts):
            self.mark_incomplete()
        elif program in _TAKE_VARIABLE_NAMES or (
            program in ("printf", "test") and re.match(r"-v|\0", "".join(texts[1:2]))
        ):
            self.add_doubt("it sets or evaluates a variable")
        self._depth -= 1

    def _unwrap(self, program: str, words: Sequence[Word]) -> None:
        """Record the command that a wrapper such as `sudo` or `xargs` runs."""
        texts = [word.text for word in words]
        start = _WRAPPERS[program].command_start(texts)
        if start is None or not all(word.is_known for word in words[:start]):
            self._guess_commands(words)
            self.mark_incomplete()
            return
        inner = list(words[start:])
        if program == "xargs" and inner:
            options = " ".join(texts[:start])
            for marker in re.findall(r" -I ?(\S+)", options):
                inner = [Word(word.text.replace(marker, UNKNOWN), word.expands) for word in inner]
            inner.append(Word(UNKNOWN))
        self._add_command(inner, [text for text in texts[1:start] if re.match(r"\w+=", text)])

    def _read_shell_call(self, program: str, words: Sequence[Word]) -> None:
        """Read the script that a shell is given with `-c`."""
        texts = [word.text for word in words[1:]]
        options = next((index for index, text in enumerate(texts) if not re.fullmatch("-[celuvx]+", text)), len(texts))
        if options == len(texts) or re.match(r"[-+]|/dev/|/proc/", texts[options]) or not words[options + 1].is_known:
            self._guess_commands(words)
            if texts not in (["--version"], ["--help"]):
                self.mark_incomplete("it gives a shell commands that cannot be seen")
        elif "c" in "".join(texts[:options]):
            self._read_as_script([words[options + 1]])
            if program not in ("bash", "sh"):
                self.mark_incomplete(f"{program} is not judged")

    def _read_as_script(self, words: Sequence[Word]) -> None:
        """Read words that are run as a script, as by `eval`."""
        if not all(word.is_known for word in words):
            self.mark_incomplete("its command is known only when it runs")
        self.read(" ".join(word.text for word in words).replace(UNKNOWN, "$unknown"))

    def _read_find_actions(self, words: Sequence[Word]) -> None:
        """Record the commands that `find` runs with `-exec` and the like."""
        inner: list[Word] | None = None
        for word in words:
            if inner is None:
                inner = [] if word.text in _FIND_ACTIONS else None
                if word.text.startswith(("-delete", "-fprint", "-fls", UNKNOWN)):
                    self.add_doubt("`find` may change files")
            elif word.text == ";" or (word.text == "+" and inner[-1:] == [Word(UNKNOWN)]):
                self._add_command(inner)
                inner = None
            else:
                inner.append(Word(word.text.replace("{}", UNKNOWN), word.expands))
        self._add_command(inner or ())

    def _guess_commands(self, words: Sequence[Word]) -> None:
        """Record all that an unparsed program might run: any argument may start a command, or be a whole line."""
        self.add_doubt(f"what `{words[0].text}` would run cannot be judged")
        for index, word in enumerate(words[1:], 1):
            self._count_node()
            if word.text.startswith(UNKNOWN) or index > _MAX_DEPTH:
                self.mark_incomplete()
                return
            self.line.commands.append(Command(tuple(words[index:]), needs_rule=False))
            script = re.sub(r"^(-S|[\w-]+=)", "", word.text)
            if script != word.text or re.search(r"\s", script):
                self.read(script.replace(UNKNOWN, "$unknown"))
