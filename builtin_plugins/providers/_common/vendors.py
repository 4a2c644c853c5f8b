"""Vendors and model families as data: their addresses, their keys, and how they depart from their API's format."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agenthost.hookspecs import Config, Host, ProviderSpec, Reference, Setting, UsageFault

Quirk = Literal[
    "alternating-roles",
    "bound-thinking",
    "cache-marks",
    "deferred-tools",
    "leading-instructions",
    "letter-first-names",
    "max-completion-tokens",
    "no-cache-marks",
    "no-deferred-tools",
    "no-documents",
    "no-include",
    "no-null-content",
    "no-reasoning",
    "no-stream-options",
    "no-structured-output",
    "reasoning-with-calls",
    "responses-only",
    "short-descriptions",
    "short-ids",
    "signed-calls",
    "simple-schemas",
    "structured-output-with-tools",
]
QUIRKS: Setting[tuple[Quirk, ...]] = Setting("quirks", tuple[Quirk, ...], (), on=("providers",), trust=False)


class Vendor(NamedTuple):
    """A vendor's endpoint, with the environment variables that the vendor's SDK reads."""

    base_url: str  # {NAME} stands for a variable, and {NAME|OTHER} for the first of two that is set
    key_variables: tuple[str, ...]  # the first that is set holds the key
    url_variable: str  # overrides `base_url`. It may be NAME|OTHER too
    default_model: str = ""
    quirks: tuple[Quirk, ...] = ()
    type: str = "openai"
    header_variables: Mapping[str, str] = {}  # the variable that holds each header
    custom_headers_variable: str = ""  # holds further headers, with `Name: value` on each line


_ENTRA_TOKEN = "AZURE_OPENAI_AD_TOKEN"
_claude_vendor = partial(Vendor, type="anthropic", custom_headers_variable="ANTHROPIC_CUSTOM_HEADERS")
_openai_vendor = partial(
    Vendor,
    header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    custom_headers_variable="OPENAI_CUSTOM_HEADERS",
)
_OPENAI = _openai_vendor("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "gpt-5.5")
# Each of these is offered by the extension of its name, which has the provider type of that name.
OWN_VENDORS = {
    "openai": _OPENAI,
    "openai-responses": _OPENAI._replace(type="openai-responses"),
    "anthropic": _claude_vendor(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        "claude-sonnet-5-6",
    ),
}
CLOUDS = {
    "bedrock": _claude_vendor(
        "https://bedrock-runtime.{AWS_REGION|AWS_DEFAULT_REGION}.amazonaws.com",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "ANTHROPIC_BEDROCK_BASE_URL|ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "global.anthropic.claude-sonnet-5-6",
    ),
    "vertex": _claude_vendor(
        "https://{CLOUD_ML_REGION}-aiplatform.googleapis.com/v1",
        (),
        "ANTHROPIC_VERTEX_BASE_URL",
        "claude-sonnet-5-6",
    ),
    "foundry": _claude_vendor(
        "https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com/anthropic",
        ("ANTHROPIC_FOUNDRY_API_KEY",),
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "claude-sonnet-5-6",  # a deployment has its model's name unless it was given another
    ),
}
_IRREGULAR_HOSTS = {  # Vertex's regions whose hosts do not follow its pattern
    "//global-aiplatform.": "//aiplatform.",
    "//us-aiplatform.": "//aiplatform.us.rep.",
    "//eu-aiplatform.": "//aiplatform.eu.rep.",
}
CHAT_VENDORS = {
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GEMINI_BASE_URL",
        "gemini-3.8-flash",
        ("letter-first-names", "signed-calls", "simple-schemas"),
    ),
    "azure": _openai_vendor(
        "{AZURE_OPENAI_ENDPOINT}/openai/v1",
        (_ENTRA_TOKEN, "AZURE_OPENAI_API_KEY"),
        "AZURE_OPENAI_ENDPOINT",
        quirks=("max-completion-tokens", "no-documents", "short-descriptions"),
    ),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "OPENROUTER_BASE_URL", "openai/gpt-5.5"
    ),
    "groq": Vendor(
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "GROQ_BASE_URL",
        "openai/gpt-oss-120b",
        ("max-completion-tokens", "no-documents", "no-reasoning"),
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "MISTRAL_BASE_URL",
        "mistral-large-latest",
        ("alternating-roles", "no-documents", "no-stream-options", "short-ids"),
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "DEEPSEEK_BASE_URL",
        "deepseek-flash",
        ("no-documents", "no-structured-output", "reasoning-with-calls"),
    ),
    "xai": Vendor("https://api.x.ai/v1", ("XAI_API_KEY",), "XAI_BASE_URL", "grok-4.7", ("no-documents",)),
    "lmstudio": Vendor("http://127.0.0.1:1234/v1", ("LMSTUDIO_API_KEY",), "LMSTUDIO_BASE_URL", "", ("no-documents",)),
    "vllm": Vendor("http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), "VLLM_BASE_URL", "", ("no-documents",)),
    "llamacpp": Vendor(
        "http://127.0.0.1:8080/v1",
        ("LLAMACPP_API_KEY",),
        "LLAMACPP_BASE_URL",
        "default",  # it serves one model, under any name
        ("no-documents",),
    ),
}

_VENDORS = OWN_VENDORS | CLOUDS | CHAT_VENDORS


def replaces_preset(config: Config, name: str) -> bool:
    """Return whether the table with a vendor's name defines a whole provider, which ignores the preset."""
    table = config.providers.get(name)
    return bool(table and table.type and (table.base_url or table.type != _VENDORS[name].type))


def _version(pattern: str, model: str) -> tuple[int, int]:
    """Return the major and minor version that the pattern's two groups find in a model's name, or (0, 0)."""
    found = re.search(pattern, model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def claude_version(model: str) -> tuple[int, int]:
    """Return a Claude model's version, or (0, 0). Gateways add a prefix, and may write 4.5 for 4-5."""
    return _version(r"claude-(?:[a-z]+-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?", model)


def _model_quirks(spec: ProviderSpec, hostname: str) -> set[Quirk]:
    """Return the model's quirks. A router rewrites requests, so some apply only to names without its prefix."""
    model, at_openai = spec.model, hostname == "api.openai.com"
    claude, gpt = claude_version(model), _version(r"(?:^|/)gpt-(\d)(?!\d)(?:\.(\d{1,2}))?", model)
    is_unrouted_claude = bool(re.match(r"(([\w-]+\.)?anthropic\.)?claude-", model))  # Bedrock's names have a region
    rules: dict[Quirk, bool] = {
        "cache-marks": "claude" in model.lower(),
        "bound-thinking": claude >= (5, 1),
        "deferred-tools": (claude >= (4, 5) and is_unrouted_claude and spec.type == "anthropic")
        or (gpt >= (5, 4) and model.startswith("gpt-") and not hostname.endswith(".azure.com"))
        or at_openai,
        "structured-output-with-tools": (claude >= (4, 5) and spec.type == "anthropic") or gpt >= (4, 1) or at_openai,
        "leading-instructions": gpt >= (6, 2),
        "letter-first-names": "gemini" in model.lower(),
        "max-completion-tokens": at_openai,
        "responses-only": at_openai and (gpt == (5, 4) or gpt >= (5, 6)),
        "no-structured-output": (0, 0) < claude < (4, 5),
    }
    return {quirk for quirk, applies in rules.items() if applies}


def known_quirks(spec: ProviderSpec, config: Config) -> frozenset[str]:
    """Return the quirks of the vendor (known by preset or host), of the model, and those set in agent.toml."""
    try:
        hostname = urlsplit(spec.url or spec.base_url).hostname or ""
    except ValueError:
        hostname = ""  # opening the endpoint reports it
    quirks = _model_quirks(spec, hostname) | set(QUIRKS.get(config.providers.get(spec.name)))
    for name, vendor in CHAT_VENDORS.items():
        is_preset = name == spec.name and not replaces_preset(config, name)
        if spec.type == "openai" and (is_preset or f"{vendor.base_url}/".startswith(f"https://{hostname}/")):
            quirks.update(vendor.quirks)
    return frozenset(quirks)


def _variable(names: str) -> str:
    """Return the value of the first variable that is set, among names separated by `|`, or an empty string."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names.split("|"))), "")


def fill_variables(template: str, provider: str) -> str:
    """Put the variables' values in a part of a URL. Raises `UsageFault` for one that is not set."""

    def value(names: re.Match[str]) -> str:
        if not _variable(names[1]):
            advice = f"Set it, or give [providers.{provider}] the whole `base_url`."
            raise UsageFault(f"The provider `{provider}` needs the variable {names[1].partition('|')[0]}. {advice}")
        return _variable(names[1])

    return re.sub(r"\{([A-Z_|]+)\}", value, template)


def _url_path(url: str) -> str:
    """Return all that follows the host, in a URL or in the template of one."""
    _, slash, path = url.rpartition("://")[2].partition("/")
    return slash + path


def _base_url(name: str) -> str:
    """Return a vendor's URL, which is empty if a variable in it is not set."""
    vendor = _VENDORS[name]
    given = _variable(vendor.url_variable)
    if given and name in CHAT_VENDORS:  # if it is only a host, the usual path is added
        given = given.rstrip("/")
        return given if _url_path(given) else given + _url_path(vendor.base_url)
    if given:
        return given
    try:
        url = fill_variables(vendor.base_url, name)
    except UsageFault:  # opening the provider reports it
        return ""
    for regular, irregular in _IRREGULAR_HOSTS.items():
        url = url.replace(regular, irregular)
    return url


def _has_other_url(config: Config, name: str) -> bool:
    """Return whether agent.toml gives the preset another address, to which its key and headers are not sent."""
    table = config.providers.get(name)
    return bool(table and table.base_url and table.base_url.rstrip("/") != _base_url(name).rstrip("/"))


def _key_variable(vendor: Vendor) -> str | None:
    """Return the variable that holds a vendor's key. If none is set, it is the one that an error should ask for."""
    variable = next(filter(os.environ.get, vendor.key_variables), None)
    if variable or vendor.base_url.startswith("http://"):  # a server of the user's own needs no key
        return variable
    return next((name for name in vendor.key_variables if name != _ENTRA_TOKEN), None)


def preset(config: Config, name: str) -> ProviderSpec:
    """Build the provider of this name from its vendor's environment variables."""
    vendor = _VENDORS[name]
    variable = _key_variable(vendor)
    key = Reference(env=variable) if variable and not _has_other_url(config, name) else None
    return ProviderSpec(name, vendor.type, vendor.default_model, base_url=_base_url(name), api_key=key)


def preset_of(spec: ProviderSpec, host: Host) -> Vendor | None:
    """Return the vendor whose preset this provider is. A table or an extension may have taken the name for another."""
    name, config = spec.name, host.config
    if name not in _VENDORS or (replaces_preset(config, name) and name not in OWN_VENDORS):
        return None
    return _VENDORS[name] if name in config.providers or host.providers.get(name) == preset(config, name) else None


def environment_headers(spec: ProviderSpec, host: Host) -> dict[str, str]:
    """Return the headers that the SDK of a preset's vendor would take from the environment."""
    vendor = preset_of(spec, host)
    if vendor is None or _has_other_url(host.config, spec.name):
        return {}
    headers = {name: value for name, variable in vendor.header_variables.items() if (value := _variable(variable))}
    for name, value in re.findall(r"(.*?):(.*)", _variable(vendor.custom_headers_variable)):
        headers[name.strip()] = value.strip()
    return {name: host.secrets.resolve(value, name, f"header `{name}`") for name, value in headers.items()}


def bearer_header(spec: ProviderSpec) -> dict[str, str]:
    """Return the Authorization header for the provider's key, if it has one."""
    return {"authorization": f"Bearer {str(spec.api_key).strip()}"} if spec.api_key else {}
