"""The preset `ollama`: the `openai` type, at OLLAMA_HOST or on this machine."""

import os
from collections.abc import Generator

from agenthost.hookspecs import OpenModel, ProviderSpec, hookimpl


@hookimpl
def discover() -> list[ProviderSpec]:
    address = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in address:
        host, slash, path = address.partition("/")
        host = f"127.0.0.1{host}" if host[:1] in ("", ":") else host
        port = "" if ":" in host.rpartition("]")[2] else ":11434"
        address = f"http://{host}{port}{slash}{path}"
    # The same variable tells the server where to listen, so it often names every interface.
    address = address.replace("://0.0.0.0", "://127.0.0.1").replace("://[::]", "://[::1]")
    return [ProviderSpec("ollama", "openai", base_url=f"{address}/v1")]


@hookimpl(wrapper=True)
def provide_model(spec: ProviderSpec) -> Generator[None, OpenModel | None, OpenModel | None]:
    opened = yield
    if opened is None or spec.type != "openai" or not (spec.name == "ollama" or ":11434/" in spec.base_url):
        return opened
    from agenthost.builtin_plugins.providers.ollama.context import with_context_size

    return with_context_size(opened, spec)
