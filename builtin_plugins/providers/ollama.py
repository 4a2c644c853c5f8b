"""The preset `ollama`: the `openai` type, at OLLAMA_HOST or on this machine."""

import os

from agenthost.hookspecs import ProviderSpec, hookimpl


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
