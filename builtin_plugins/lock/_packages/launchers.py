"""Parses `npx` and `uvx` command lines. One that is not fully understood is left unpinned."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from agenthost.builtin_plugins.lock._packages import launcher_of
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Fault

Installer = Literal["npm", "uv"]

_NPM_NAME = r"(?:@\w[\w.~-]*/)?\w[\w.~-]*"
_NPM_RANGE = r"[\w^~<>=*][\w.^~<>=*|+ -]*"
_NPM_GIT = r"(?:git(?:\+(?:https?|ssh))?://|(?:github|gitlab|bitbucket):|\w[\w.-]*/(?=\w))[^\s<>$]+"
_PYTHON_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"(?:\[[\w., -]*\])?"
_PYTHON_URL = r"(?:git\+(?:https?|ssh)|https?)://[^\s<>$]+"
_REFERENCE = "<(variable|file|command) "  # how an unresolved reference appears in a command line
_ARCHIVES = (".tgz", ".tar.gz", ".whl", ".zip")

# An option that ends in `=` takes a value. Those that are not listed here leave a server unpinned.
_NPM_VERSIONS = ("--legacy-peer-deps", "--before=")
_NPM_INDEX = ("--registry=",)
_NPM_IGNORED = (
    *("-y", "--yes", "-q", "--quiet", "-s", "--silent", "--loglevel=", "--prefer-online", "--prefer-offline"),
    *("--offline", "--no-update-notifier", "--no-audit", "--no-fund", "--ignore-scripts", "--cache="),
)
_NPM_OPTIONS = ("--package=", *_NPM_VERSIONS, *_NPM_INDEX, *_NPM_IGNORED)
_UV_VERSIONS = ("--prerelease=", "--resolution=", "--exclude-newer=")
_UV_INDEX = (
    *("--index=", "--default-index=", "--index-url=", "--extra-index-url=", "--find-links=", "--no-index"),
    *("--index-strategy=", "--keyring-provider=", "--allow-insecure-host=", "--native-tls", "--system-certs"),
)
_UV_IGNORED = (
    *("-q", "-qq", "--quiet", "-v", "--verbose", "--no-progress", "--color=", "--isolated", "--no-env-file"),
    *("--refresh", "--refresh-package=", "-U", "--upgrade", "--reinstall", "-n", "--no-cache", "--cache-dir="),
    *("--offline", "--link-mode=", "--compile-bytecode"),
)
_UV_OPTIONS = ("--from=", "--with=", "--python=", *_UV_VERSIONS, *_UV_INDEX, *_UV_IGNORED)
_UV_SHORT = {"-p": "--python", "-w": "--with", "-i": "--index-url", "-f": "--find-links"}


class Unpinnable(Fault):
    """A launcher's command line cannot be locked. The message says why, as part of a sentence."""


class Request(NamedTuple):
    """The packages and the program that a launcher's command line asks for."""

    installer: Installer
    packages: tuple[str, ...]  # the first one has the program
    options: tuple[str, ...] = ()  # the options that affect versions
    python: str = ""
    sources: tuple[str, ...] = ()  # options that say where packages come from, which agent.lock never holds
    program: str = ""  # empty for the package's default program
    args: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        """Return the arguments that determine the tree, as agent.lock records them."""
        return [*self.packages, *self.options, *([f"--python={self.python}"] if self.python else [])]

    @property
    def name(self) -> str:
        """Return the first package's name, or an empty string if only a URL is given."""
        pattern = rf"({_NPM_NAME})(@|$)" if self.installer == "npm" else rf"({_PYTHON_NAME})($|[\[ @=<>~!;])"
        match = re.match(pattern, self.packages[0])
        return match[1] if match else ""

    @property
    def identity(self) -> str:
        """Return the first package's name or URL, without its version or commit."""
        return self.name or re.sub(r"(\.git)?(@[^/]*)?(#(?!subdirectory=).*)?$", "", self.packages[0], count=1)

    @property
    def is_floating(self) -> bool:
        """Return whether the first package has no exact version or commit."""
        exact = r".@v?\d+\.\d+\.\d+([-+][\w.+-]+)?$" if self.installer == "npm" else r"==[\w.!+-]+$"
        return not re.search(rf"{exact}|[@#][0-9a-f]{{40}}\b", self.packages[0])

    @property
    def limits_version(self) -> bool:
        """Return whether the first package is in a registry, and is asked for with a version, a range or a tag."""
        limit = re.sub(r"^\[.*?\]", "", self.packages[0].removeprefix(self.name))
        return bool(self.name) and limit not in ("", "@latest") and not re.search("[:/]", limit)

    @property
    def unresolved_sources(self) -> list[str]:
        """Return the options in `sources` that refer to a variable or a file that has no value."""
        return [option for option in self.sources if re.search(_REFERENCE, option)]

    @property
    def from_git(self) -> list[str]:
        """Return the packages that come from git."""
        pattern = rf"^({_NPM_NAME}@)?{_NPM_GIT}" if self.installer == "npm" else r"git\+\w+://"
        return [package for package in self.packages if re.search(pattern, package)]


def parse(command: str, args: Sequence[str]) -> Request | None:
    """Parse a launcher's command line, or return None for any other program. Raise `Unpinnable` if it is unclear."""
    launcher, words = launcher_of(command), list(args)
    if launcher == "cmd":
        return _parse_cmd(words)
    if launcher == "npx":
        return _parse_npx(words, {"-p": "--package"})
    if launcher == "npm" and words[:1] in (["exec"], ["x"]):
        return _parse_npx(_as_npx(words[1:]), {})
    if launcher == "uvx":
        return _parse_uvx(words)
    if launcher == "uv" and words[:2] == ["tool", "run"]:
        return _parse_uvx(words[2:])
    return None


def _parse_cmd(words: list[str]) -> Request | None:
    """Parse a launcher's command line that is wrapped in `cmd /c`."""
    while words and words[0].lower() in ("/d", "/s", "/q"):
        words = words[1:]
    if len(words) < 2 or words[0].lower() != "/c":
        return None
    line = words[1].split() if len(words) == 2 else words[1:]
    request = parse(line[0], line[1:]) if line else None
    if request and any(re.search(r'[&|<>^%"]', word) for word in line):
        raise Unpinnable("its line for `cmd /c` uses the shell's own syntax")
    return request


def _as_npx(words: list[str]) -> list[str]:
    """Rewrite the arguments of `npm exec` as npx's. `npm exec` takes every option before `--` as its own."""
    end = words.index("--") if "--" in words else len(words)
    options, rest = _split_options(words[:end], _NPM_OPTIONS, {})
    late = [word for word in rest if word.startswith("-") and word not in _NPM_IGNORED]
    if late:
        raise Unpinnable(f"`npm exec` would take `{late[0].partition('=')[0]}` for itself")
    return [*options, "--", *(word for word in rest if word not in _NPM_IGNORED), *words[end + 1 :]]


def _split_options(words: list[str], known: Collection[str], short: dict[str, str]) -> tuple[list[str], list[str]]:
    """Split off the leading options, each as `--name` or `--name=value`, from the words after them."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        name, equals, value = word.partition("=")
        name = short.get(name, name)
        if f"{name}=" in known and (equals or rest):
            options.append(f"{name}={value if equals else rest.pop(0)}")
        elif name in known and value in ("", "true"):
            options.append(name)
        else:
            raise Unpinnable(f"agenthost cannot lock the launcher's option `{name}`")
    return options, rest


def _filter_options(options: list[str], known: Collection[str]) -> tuple[str, ...]:
    return tuple(option for option in options if "".join(option.partition("=")[:2]) in known)


def _option_values(options: list[str], name: str) -> list[str]:
    return [option.partition("=")[2] for option in _filter_options(options, [f"{name}="])]


def _unsupported_package_error(package: str) -> Unpinnable:
    return Unpinnable(f"`{redact_urls(package)}` is no package of a registry, and no git or web address")


def _require_storable(package: str) -> str:
    """Return a package's spec. Raise `Unpinnable` if it holds a reference, a login or a query."""
    if re.search(_REFERENCE, package):
        raise Unpinnable("a reference names its package")
    if redact_urls(package) != package:
        raise Unpinnable(f"the address {redact_urls(package)} has a login or a query, which agent.lock must not hold")
    return package


def _parse_npx(words: list[str], short: dict[str, str]) -> Request:
    """Parse npx's arguments. `short` maps short options to their long names."""
    options, rest = _split_options(words, _NPM_OPTIONS, short)
    if not rest:
        raise Unpinnable("it names no program")
    named = _option_values(options, "--package")
    return Request(
        "npm",
        tuple(map(_npm_package, named or rest[:1])),
        _filter_options(options, _NPM_VERSIONS),
        sources=_filter_options(options, _NPM_INDEX),
        program=rest[0] if named else "",
        args=tuple(rest[1:]),
    )


def _npm_package(text: str) -> str:
    """Return an npm package's spec. Raise `Unpinnable` unless it is in a registry, in git or on the web."""
    in_registry = rf"(?:{_NPM_NAME}@npm:)?{_NPM_NAME}(?:@{_NPM_RANGE})?"
    is_download = re.fullmatch(rf"(?:{_NPM_NAME}@)?https?://[^\s<>$]+", text)
    is_named = re.fullmatch(rf"{in_registry}|(?:{_NPM_NAME}@)?{_NPM_GIT}", text, re.ASCII)
    is_file = text.endswith(_ARCHIVES) or ("/" in text and text[0] != "@" and re.fullmatch(r"[^:]*\.[cm]?[jt]s", text))
    if not is_download and (is_file or not is_named):
        raise _unsupported_package_error(text)
    return _require_storable(text)


def _parse_uvx(words: list[str]) -> Request:
    options, rest = _split_options(words, _UV_OPTIONS, _UV_SHORT)
    if not rest:
        raise Unpinnable("it names no program")
    origin = _option_values(options, "--from")[-1:]
    if not origin and re.fullmatch(r"(python|pypy)w?[\d.]*(@.*)?", rest[0]):
        raise Unpinnable("it runs Python itself, and no package")
    for name in ("--index", "--default-index", "--index-url", "--extra-index-url", "--find-links"):
        if not all("://" in value or re.search(_REFERENCE, value) for value in _option_values(options, name)):
            raise Unpinnable(f"its `{name}` is no URL")
    # Split at the commas between packages, but not at those within extras or a version range.
    others = [part for text in _option_values(options, "--with") for part in re.split(r",\s*(?=\w)(?![^\[]*\])", text)]
    return Request(
        "uv",
        tuple(map(_requirement, [*(origin or rest[:1]), *others])),
        _filter_options(options, _UV_VERSIONS),
        python=next(map(_parse_python_option, reversed(_option_values(options, "--python"))), ""),
        sources=_filter_options(options, _UV_INDEX),
        program=rest[0] if origin else "",
        args=tuple(rest[1:]),
    )


def _parse_python_option(text: str) -> str:
    match = re.fullmatch(r"(?:c?python[@-]?)?((?:>=)?3\.\d+(?:\.\d+)?)", text)
    if not match:
        raise Unpinnable("its `--python` is no version, such as 3.12")
    return match[1]


def _requirement(text: str) -> str:
    """Convert a uvx package's spec into a line of requirements.in."""
    named = rf"{_PYTHON_NAME}{_EXTRAS}"
    at_version = re.fullmatch(rf"({named})@(latest|v?\d[\w.!+-]*)", text, re.ASCII)
    if at_version:
        return at_version[1] if at_version[2] == "latest" else f"{at_version[1]}=={at_version[2]}"
    in_index = re.fullmatch(rf"{named} *([<>=!~][\w.*!+<>=~, -]+)?(;[\w.'\"<>=!() -]+)?", text, re.ASCII)
    if (in_index and not text.endswith(_ARCHIVES)) or re.fullmatch(rf"({named} *@ *)?{_PYTHON_URL}", text):
        return _require_storable(text)
    raise _unsupported_package_error(text)
