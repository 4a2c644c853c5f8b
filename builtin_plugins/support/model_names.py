"""Reading PROVIDER/MODEL with no key, and without opening the model."""

from dataclasses import replace

from agenthost.hookspecs import Project, ProviderSpec


def declared_model(host: Project, name: str | None) -> ProviderSpec | None:
    """None if there is no such provider, or if the name leaves out a model and the provider has no default."""
    provider, _, model = (name or "").partition("/")
    spec = host.providers.get(provider)
    if spec is None:
        return None
    model = model or spec.default_model or next(iter(spec.models), "")
    return replace(spec, model=model) if model else None
