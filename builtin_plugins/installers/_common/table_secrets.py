"""Keeping secrets out of a new `[servers]` table. Where it is in doubt, a value is taken for one."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from agenthost.hookspecs import Json, Reference
from agenthost.host import is_credential, is_ordinary, secrets_within

_SCHEME = r"(?i)(bearer|basic|token|apikey|api-key) +"
_LABEL = r"""(?<![\w.-])([\w.-]+)["']?\s*[=:]\s*["']?(?=[^\s"'])|(?<!\S)(--[\w-]+) +(?=[^\s-])"""
_SECRET_NAME = r"(?i)(^|[_.-]|(?-i:(?<=[a-z])(?=[A-Z])))(key|pat|auth|bearer|jwt|sig|signature|session|dsn|webhook)$"
_KNOWN_FORM = r"(sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|ntn|tvly|lin_api|figd|sbp)[-_][\w-]{12,}|AKIA\w{16}"
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DIGEST = r"sha256:[0-9a-f]{64}|[@#][0-9a-f]{40}\b"
_PACKAGE = r"@?[\w.-]+(/[\w.-]+)?(@|==)\d+\.\d+[\w.+-]*"
_PATH = r"(~|\.{1,2})?(/[\w.@ -]+)+/?|[A-Za-z]:[\\/].*"
_GENERIC = r"(?i)((api|access|auth|secret|bearer)_?)?(key|token|secret|password)"


def variable_name(*parts: str) -> str:
    """`my-db` and `--apiKey` give MY_DB_API_KEY."""
    words = re.findall("[A-Za-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(parts)))
    name = "_".join(words).upper() or "VALUE"
    return f"_{name}" if name[0].isdigit() else name


def _is_path(text: str) -> bool:
    """Base64 may start with a slash too."""
    is_random = any(_looks_random(part) for part in text.split("/")) and "." not in text
    return bool(re.fullmatch(_PATH, text)) and not is_random


def _looks_random(word: str) -> bool:
    if re.match(_KNOWN_FORM, word) or re.search(_UUID, word):
        return True
    for piece in re.findall("[A-Za-z0-9]{16,}", word):
        has_both = re.search(r"\d", piece) and re.search("[A-Za-z]", piece)
        if has_both or len(re.findall("[a-z][A-Z]", piece)) > len(piece) / 5:
            return True
    return False


def _named_secret(name: str, value: str) -> bool:
    if re.fullmatch(r"(?i)|true|false|none|oauth2?|[01]", value) or _is_path(value):
        return False
    return is_credential(name, value) or (len(value) >= 8 and bool(re.search(_SECRET_NAME, name)))


def _url_span(url: str) -> tuple[int, int] | None:
    """A login makes all of it secret. Otherwise its site stays readable, for whoever is asked to trust it."""
    if re.search(r"://[^/@]*:[^@]*[^/]@|^http.?://[^/]*@", re.sub(r"^(\w+://[^/@]*):\d+/", r"\1/", url)):
        return 0, len(url)
    path = re.split("[?#]", url)[0]
    after_site = path.find("/", path.index("://") + 3)
    segments = re.compile("[^/]+").finditer(path, after_site) if after_site >= 0 else ()
    spans = [segment.span() for segment in segments if _looks_random(re.sub(_DIGEST, "", segment[0]))]
    for parameter in re.compile(r"([^?&#=]+)=([^&]+)").finditer(url, len(path)):
        if _named_secret(parameter[1], parameter[2]) or _looks_random(parameter[2]):
            spans.append(parameter.span(2))
    return (spans[0][0], spans[-1][1]) if spans else None


def secret_span(name: str, text: str) -> tuple[int, int] | None:
    """The part of a value that must not be written. `name` is its variable, its header, or the option before it."""
    scheme = re.match(_SCHEME, text)
    if scheme or _named_secret(name, text):
        return (scheme.end() if scheme else 0), len(text)
    if re.fullmatch(r"[a-z][\w+.:-]*://\S+", text) and ";" not in text:
        return _url_span(text)
    if _is_path(text) or re.fullmatch(_PACKAGE, text) or is_ordinary(name, text):
        return None
    starts = [start for start, _ in secrets_within(text)]
    for label in re.finditer(_LABEL, text):
        if _named_secret(label[1] or label[2], text[label.end() :]):
            scheme = re.match(_SCHEME, text[label.end() :])
            starts.append(label.end() + (scheme.end() if scheme else 0))
    plain = re.sub(_DIGEST, lambda digest: " " * len(digest[0]), text)
    starts += [word.start() for word in re.finditer(r"[\w+/.~-]+", plain) if _looks_random(word[0])]
    for url in re.finditer(r"[a-z][\w+.-]{0,30}://\S+", text):
        starts += [url.start()] if _url_span(url[0]) else []
    if not starts:
        return None
    # Where a secret starts in free text is a guess, so only a label such as `--token=` is kept before it.
    label_only = re.fullmatch(r"(?i)[\w.-]+(=|: ?)((bearer|basic|token) +)?", text[: min(starts)])
    return (min(starts) if label_only else 0), len(text)


class Moved(NamedTuple):
    variable: str
    secret: str
    place: str  # such as "the secret within the header X-Key"

    def advice(self) -> str:
        now = os.environ.get(self.variable)
        state = "" if not now else " It has that value now." if now == self.secret else " It has another value now."
        return f"set {self.variable} to {self.place}.{state}"


class SecretMover:
    """Replaces literal secrets by references. Two different secrets never get one variable."""

    def __init__(self) -> None:
        self.moved: list[Moved] = []

    def _variable(self, names: Sequence[str], secret: str) -> str:
        taken = {moved.variable for moved in self.moved if moved.secret != secret}
        numbered = (f"{names[-1]}_{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (*names, *numbered) if name not in taken)

    def _value(self, value: Any, name: str, variables: Sequence[str], place: str, *, whole: bool = False) -> Any:
        if isinstance(value, dict):
            if any(secret_span(each, value.get("default", "")) for each in (name, value.get("env", ""))):
                self.moved.append(Moved(value["env"], value["default"], f"the default of {place}"))
                value = {key: item for key, item in value.items() if key != "default"}
            if not any(secret_span("", value.get(key, "").strip()) for key in ("prefix", "suffix")):
                return value
            value = str(Reference(**value))
            span: tuple[int, int] | None = (0, len(value))
        else:
            span = secret_span(name, value)
        if span is None:
            return value
        start, end = (0, len(value)) if whole else span
        variable = self._variable(variables, value[start:end])
        part = "what was given as" if value[start:end] == value else "the secret within"
        self.moved.append(Moved(variable, value[start:end], f"{part} {place}"))
        reference = {"env": variable, "prefix": value[:start], "suffix": value[end:]}
        return {key: item for key, item in reference.items() if item}

    def _arguments(self, id: str, args: Sequence[Any]) -> list[Any]:
        kept = []
        for position, arg in enumerate(args):
            previous = args[position - 1] if position else ""
            text = arg if isinstance(arg, str) else ""
            is_option = isinstance(previous, str) and re.fullmatch(r"--?(?!-?no-)[\w-]+", previous)
            is_passed_on = previous in ("-e", "--env") and "=" not in text  # docker's way to name a variable
            option = previous if is_option and not re.match(r"--|-\w$", text) and not is_passed_on else ""
            label = re.match(r"([\w.-]{2,40})(=|:(?!//))", text)
            word = label[1] if label and not secret_span("", label[1]) else option if option[:2] == "--" else ""
            variable = variable_name(id, word or ("URL" if "://" in text else "SECRET"))
            kept.append(self._value(arg, option, [variable], f"argument {position + 1} of `{id}`"))
        return kept

    def table(self, id: str, table: Json) -> Json:
        table = dict(table)
        if "url" in table:
            table["url"] = self._value(table["url"], "url", [variable_name(id, "KEY")], f"the URL of `{id}`")
        if "args" in table:
            table["args"] = self._arguments(id, table["args"])
        for name, value in table.get("env", {}).items():
            own = [name] if name.isidentifier() and not re.fullmatch(_GENERIC, name) else []
            moved = self._value(value, name, [*own, variable_name(id, name)], f"{name} of `{id}`", whole=True)
            table["env"] = table["env"] | {name: moved}
        for name, value in table.get("headers", {}).items():
            word = "TOKEN" if name.lower() == "authorization" else re.sub("(?i)^x-", "", name)
            moved = self._value(value, name, [variable_name(id, word)], f"the header {name} of `{id}`")
            table["headers"] = table["headers"] | {name: moved}
        return table


def without_secrets(id: str, table: Json) -> tuple[Json, list[str]]:
    """The table, and what the user must set."""
    mover = SecretMover()
    return mover.table(id, table), [moved.advice() for moved in mover.moved]
