"""Opens a model that speaks the Messages API: at Anthropic or a gateway, or as one of the clouds serves it."""

import base64
import re
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote

from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.builtin_plugins.providers._common.messages_api import MessagesAssembler, MessagesEncoder
from agenthost.builtin_plugins.providers._common.remote import open_remote
from agenthost.builtin_plugins.providers._common.replies import SseDecoder, SseEvent
from agenthost.builtin_plugins.providers._common.vendors import (
    CLOUDS,
    bearer_header,
    environment_headers,
    fill_variables,
    preset_of,
)
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.hookspecs import Host, OpenModel, ProviderFault, ProviderSpec, Reference, UsageFault


class _CloudRoute(NamedTuple):
    """Where a cloud takes a request whose model is named in the path, and not in the body."""

    path: str
    unstreamed_path: str
    version: str  # the cloud's name for 2023-06-01. Bedrock's older models lack the later one
    unescaped: str  # the characters of a model's name that stay as they are in the path


_ROUTES = {
    "bedrock": _CloudRoute("/model/{}/invoke-with-response-stream", "/model/{}/invoke", "bedrock-2023-05-31", ":"),
    "vertex": _CloudRoute(
        "/publishers/anthropic/models/{}:streamRawPredict",
        "/publishers/anthropic/models/{}:rawPredict",
        "vertex-2023-10-16",
        "@",
    ),
}
_VERTEX_PROJECT = "/projects/{ANTHROPIC_VERTEX_PROJECT_ID}/locations/{CLOUD_ML_REGION}"
_PRELUDE = struct.Struct(">III")  # of a frame: its length, that of its headers, and a checksum
_CHECKSUM_BYTES = 4
_STATUS_OF_EXCEPTION = {"validationException": 400, "throttlingException": 429}  # any other is a server's error


class _FrameDecoder(SseDecoder):
    """Decodes AWS's binary event stream, each frame of which holds one event. Any other stream is read as text."""

    def __init__(self) -> None:
        super().__init__()
        self._start = b""  # the stream's first byte
        self._frames = bytearray()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        self._start = self._start or chunk[:1]
        if self._start != b"\0":  # a frame starts with its length, whose first byte is zero
            return super().feed(chunk)
        self._frames += chunk
        events = []
        while len(self._frames) >= _PRELUDE.size:
            length, headers_length, _ = _PRELUDE.unpack_from(self._frames)
            self._check_size(length)
            if len(self._frames) < length:
                break
            frame, start = self._frames[:length], _PRELUDE.size + headers_length
            events.append(_event_of_frame(frame[:start], frame[start:-_CHECKSUM_BYTES]))
            del self._frames[:length]
        return events

    def close(self) -> list[SseEvent]:
        if self._frames:
            raise ProviderFault("The provider's reply broke off before its end.", transient=True)
        return super().close()


def _event_of_frame(headers: bytearray, payload: bytearray) -> SseEvent:
    """Return the event that a frame holds, or raise the error that it holds."""
    content: Any = payload.decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        content = load_json(content)
        return SseEvent("", base64.b64decode(content["bytes"]).decode())
    status = next((code for name, code in _STATUS_OF_EXCEPTION.items() if name.encode() in headers), 500)
    raise provider_fault(content, status)


class _BedrockAssembler(MessagesAssembler):
    decoder = _FrameDecoder


def _login_headers(spec: ProviderSpec, host: Host, cloud: str) -> dict[str, str]:
    """Return the headers that carry the provider's key or token."""
    key, declared = str(spec.api_key or "").strip(), host.providers.get(spec.name, spec).api_key
    source = declared if isinstance(declared, Reference) else None
    if cloud == "foundry":  # Azure's keys have only letters and digits, and Entra's tokens are JWTs
        is_token = key.count(".") == 2 or bool(source and source.command and not key.isalnum())
    else:
        is_token = cloud in _ROUTES or bool(source and source.env == "ANTHROPIC_AUTH_TOKEN")
    if is_token or not key:
        return bearer_header(spec)
    return {"x-api-key": key} | ({"api-key": key} if cloud == "foundry" else {})


def _routed_spec(spec: ProviderSpec, host: Host, route: _CloudRoute) -> ProviderSpec:
    """Return the provider with its model moved from the body to the URL, as the cloud's own SDK does."""
    base, mark, query = spec.base_url.partition("?")
    base, options = base.rstrip("/"), {"anthropic_version": route.version, **spec.options, "model": None}
    path = route.path if options.get("stream", True) else route.unstreamed_path
    if spec.name == "vertex":
        base += "" if "/projects/" in base else fill_variables(_VERTEX_PROJECT, spec.name)
        if ".googleapis.com/" in base and not (spec.api_key or spec.headers):
            advice = 'Add api_key = { command = ["gcloud", "auth", "print-access-token"] } to [providers.vertex].'
            raise UsageFault(f"The provider `vertex` needs a token. {advice}")
    else:  # Bedrock refuses `stream`, and reads the beta features from the body
        headers = {name.lower(): value for name, value in {**environment_headers(spec, host), **spec.headers}.items()}
        betas = re.findall(r"[^,\s]+", str(headers.get("anthropic-beta", "")))
        options = {"anthropic_beta": betas or None, **options, "stream": None}
    return replace(spec, url=base + path.format(quote(spec.model, route.unescaped)) + mark + query, options=options)


def open_messages(spec: ProviderSpec, host: Host) -> OpenModel:
    """Open a Messages API model, with the login, the URL and the stream format of its cloud if it has one."""
    cloud = spec.name if spec.name in CLOUDS and preset_of(spec, host) else ""
    headers = {"anthropic-version": "2023-06-01", **_login_headers(spec, host, cloud)}
    is_plain = re.search(r"/anthropic(/v1)?/*(\?|$)", spec.base_url)  # Bedrock serves the plain API too, as Mantle does
    if cloud in _ROUTES and spec.base_url and not (cloud == "bedrock" and is_plain):
        spec = _routed_spec(spec, host, _ROUTES[cloud])
    assembler = _BedrockAssembler if cloud == "bedrock" else MessagesAssembler
    return open_remote(spec, host, "/v1/messages", headers, MessagesEncoder, assembler)
