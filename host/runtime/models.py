"""Resolves a model's name to a provider, and keeps models open from one run to the next."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import Config, Fault, Host, Model, OpenModel, ProviderSpec, UsageFault, declared_values
from agenthost.host.errors import did_you_mean
from agenthost.host.project.binding import bind_provider
from agenthost.host.project.discovery import lacks_its_plugin
from agenthost.host.runtime.holding import Held


async def _resolve(host: Host, name: str) -> ProviderSpec:
    """Turn PROVIDER/MODEL into a spec with its secrets filled in, or raise a `Fault` that says what is missing."""
    if not name and not host.config.path.exists():
        raise UsageFault("This folder has no agent.toml. Write one with `agenthost init`, or name one with -c.")
    if not name:
        raise UsageFault(
            f'No model is set. Put model = "PROVIDER/MODEL" under [agent] in {host.config.path}, or pass --model. '
            "`agenthost models` lists the providers."
        )
    provider, _, model = name.partition("/")
    providers = {spec.name: spec for spec in host.providers.values() if not lacks_its_plugin(spec)}
    spec = providers.get(provider)
    if host.options.stand_in_model:
        spec = spec or ProviderSpec(provider, provider)
        return replace(spec, model=spec.model_or_default(model), api_key=None)
    if spec is None:
        causes = "".join(f"\n{item}" for item in host.diagnostics if provider.startswith(f"plugin:{item.plugin}:"))
        raise UsageFault(
            f"There is no provider `{provider}`.{did_you_mean(provider, providers)} "
            f"Write a model as PROVIDER/MODEL, and see `agenthost models`.{causes}"
        )
    try:
        spec = await bind_provider(host, spec)
    except Fault as fault:
        raise Fault(f"provider `{provider}`: {fault}") from None
    model = spec.model_or_default(model)
    if not model:
        raise UsageFault(f"The provider `{provider}` has no default model. Name one, as in `{provider}/MODEL`.")
    return replace(spec, model=model)


def _middleware_settings(config: Config) -> object:
    """Return the settings that middleware may have read when it wrapped a model."""
    return config.extensions, declared_values(config)


class _PooledModel(Held[Model]):
    """An open model, with the settings that it was opened from and the number of runs that are using it."""

    def __init__(self, spec: ProviderSpec, config: Config) -> None:
        super().__init__()
        self.spec, self.settings = spec, _middleware_settings(config)
        self.runs = 0


class ModelPool:
    """The open models, by name. A model that has been replaced closes when its last run ends."""

    def __init__(self, host: Host, tasks: TaskGroup) -> None:
        self._host, self._tasks = host, tasks
        self._chosen = ""  # the name that was last given to `use_model`
        self._specs: dict[str, ProviderSpec] = {}
        self._current: dict[str, _PooledModel] = {}
        self._all: list[_PooledModel] = []
        self._opening = anyio.Lock(fast_acquire=True)

    def default_name(self) -> str:
        """Return the name of the model for a run that names none. It is empty if no model is set."""
        return self._chosen or self._host.options.model or self._host.config.agent.model or ""

    async def _resolved_spec(self, name: str) -> ProviderSpec:
        if name not in self._specs:
            self._specs.setdefault(name, await _resolve(self._host, name))
        return self._specs[name]

    async def _get(self, name: str, *, reopen: bool = False) -> _PooledModel:
        """Return the open model of this name, and open it first if it is new or its settings have changed."""
        host, spec, model = self._host, await self._resolved_spec(name), self._current.get(name)
        if model and model.spec is spec and not reopen:
            return model
        async with self._opening:
            model = self._current.get(name)
            if model and not reopen and (model.spec, model.settings) == (spec, _middleware_settings(host.config)):
                model.spec = spec
                return model
            opened = host.hook.provide_model(spec=spec, host=host)
            if opened is None:
                raise UsageFault(
                    f"No loaded extension has the provider type `{spec.type}`. "
                    f"Check `type` in [providers.{spec.name}], and see `agenthost extensions`."
                )
            model = _PooledModel(spec, host.config)
            await model.open(self._tasks, opened)
            self._current[name] = model
            self._all.append(model)
            self._close_unused()
            return model

    def _close_unused(self) -> None:
        self._all = [model for model in self._all if not model.closed.is_set()]
        for model in self._all:
            if not model.runs and model not in self._current.values():
                model.release.set()

    def _retire(self, name: str) -> None:
        """Close a model that is no longer the default, once no run is using it."""
        if name != self.default_name():
            self._current.pop(name, None)
            self._close_unused()

    @asynccontextmanager
    async def borrow(self, name: str) -> AsyncIterator[Model]:
        """Yield the model of this name, which stays open for at least as long as the block."""
        model = await self._get(name)
        model.runs += 1
        try:
            yield model.value
        finally:
            model.runs -= 1
            self._close_unused()

    @asynccontextmanager
    async def for_run(self, name: str) -> AsyncIterator[Model]:
        """Yield the model for one run: what `route_model` gives, or else the named model."""
        routed: OpenModel | None = self._host.hook.route_model(
            spec=await self._resolved_spec(name), name=name, host=self._host
        )
        async with routed or self.borrow(name) as model:
            yield model

    async def use(self, name: str | None) -> ProviderSpec:
        """Open a model afresh and make it the default. With no name, only check that a run could open the default."""
        former = self.default_name()
        if not name:
            async with self.for_run(former):
                return await self._resolved_spec(former)
        self._specs.pop(name, None)
        model = await self._get(name, reopen=True)
        self._chosen = name
        self._retire(former)
        return model.spec

    def reload(self, former: Config) -> None:
        """Forget what was resolved from the former agent.toml."""
        self._specs.clear()
        self._retire(former.agent.model or "")

    async def close(self) -> None:
        for model in self._all:
            await model.close()
