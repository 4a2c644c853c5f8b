"""Choosing models, and keeping them open from one run to the next."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import Config, Fault, Host, Model, ProviderSpec, UsageFault, declared_values
from agenthost.host.errors import nearest
from agenthost.host.project.binding import bind_provider
from agenthost.host.runtime.fallback import FallbackModel, is_outage
from agenthost.host.runtime.holding import Held


def _choose(host: Host, name: str | None) -> ProviderSpec:
    if not name and not host.config.path.exists():
        raise UsageFault("This folder has no agent.toml. Write one with `agenthost init`, or name one with -c.")
    if not name:
        raise UsageFault(
            f'No model is set. Put model = "PROVIDER/MODEL" under [agent] in {host.config.path}, or pass --model. '
            "`agenthost models` lists the providers."
        )
    provider, _, model = name.partition("/")
    spec = host.providers.get(provider)
    if host.options.stand_in_model:
        spec = spec or ProviderSpec(provider, provider)
        return replace(spec, model=spec.model_or_default(model), api_key=None)
    if spec is None:
        causes = "".join(f"\n{item}" for item in host.diagnostics if provider.startswith(f"plugin:{item.plugin}:"))
        raise UsageFault(
            f"There is no provider `{provider}`.{nearest(provider, host.providers)} "
            f"Write a model as PROVIDER/MODEL, and see `agenthost models`.{causes}"
        )
    try:
        spec = bind_provider(host, spec)
    except Fault as fault:
        raise Fault(f"provider `{provider}`: {fault}") from None
    model = spec.model_or_default(model)
    if not model:
        raise UsageFault(f"The provider `{provider}` has no default model. Name one, as in `{provider}/MODEL`.")
    return replace(spec, model=model)


def _settings(config: Config) -> object:
    """Those that middleware may have read when it wrapped a model."""
    return config.extensions, declared_values(config)


class _OpenModel(Held[Model]):
    def __init__(self, spec: ProviderSpec, config: Config) -> None:
        super().__init__()
        self.spec, self.config = spec, config  # what it was opened from
        self.runs = 0


class ModelPool:
    """The open models, by name. One that is replaced closes when its last run ends."""

    def __init__(self, host: Host, tasks: TaskGroup) -> None:
        self._host, self._tasks = host, tasks
        self._chosen: str | None = None
        self._current: dict[str | None, _OpenModel] = {}
        self._all: list[_OpenModel] = []
        self._opening = anyio.Lock(fast_acquire=True)
        self._failures = partial(set[str])  # a new key makes every conversation try its first model again

    def default(self) -> str | None:
        return self._chosen or self._host.options.model or self._host.config.agent.model

    async def _get(self, name: str | None, *, afresh: bool = False) -> _OpenModel:
        host, model = self._host, self._current.get(name)
        if model and model.config is host.config and not afresh:
            return model
        async with self._opening:
            spec, model = _choose(host, name), self._current.get(name)
            if model and not afresh and model.spec == spec and _settings(model.config) == _settings(host.config):
                model.config = host.config
                return model
            opened = host.hook.provide_model(spec=spec, host=host)
            if opened is None:
                raise UsageFault(
                    f"No loaded extension has the provider type `{spec.type}`. "
                    f"Check `type` in [providers.{spec.name}], and see `agenthost extensions`."
                )
            model = _OpenModel(spec, host.config)
            await model.open(self._tasks, opened)
            self._current[name] = model
            self._all.append(model)
            self._release_unused()
            return model

    def _release_unused(self) -> None:
        self._all = [model for model in self._all if not model.closed.is_set()]
        for model in self._all:
            if not model.runs and model not in self._current.values():
                model.release.set()

    async def choose(self, name: str | None) -> ProviderSpec:
        former = self.default()
        try:
            spec = (await self._get(name or former, afresh=bool(name))).spec
        except Fault as fault:
            if name or not (self._host.config.agent.fallback and is_outage(fault)):
                raise
            return _choose(self._host, former)  # a run will move on, and say so
        if name:
            self._failures = partial(set[str])
        if name and name != former:
            self._current.pop(former, None)
            self._release_unused()
        self._chosen = name or self._chosen
        return spec

    @asynccontextmanager
    async def lease(self, name: str | None) -> AsyncIterator[Model]:
        """The model for one run, with `agent.fallback` behind it."""
        name = name or self.default()
        fallbacks = [other for other in dict.fromkeys(self._host.config.agent.fallback) if other != name]
        async with AsyncExitStack() as leases:

            async def lease(name: str | None) -> Model:
                return await leases.enter_async_context(self._lease_one(name))

            if not (name and fallbacks):
                yield await lease(name)
                return
            _choose(self._host, name)  # a wrong name or a missing key is no outage
            for other in fallbacks:
                provider = other.partition("/")[0]
                if provider not in self._host.providers:
                    hint = nearest(provider, self._host.providers)
                    self._host.warn(f"`agent.fallback` has `{other}`, but there is no provider `{provider}`.{hint}")
            yield FallbackModel(self._host, [name, *fallbacks], lease, self._failures)

    @asynccontextmanager
    async def _lease_one(self, name: str | None) -> AsyncIterator[Model]:
        model = await self._get(name)
        model.runs += 1
        try:
            yield model.value
        finally:
            model.runs -= 1
            self._release_unused()

    def forget_default(self, former: Config) -> None:
        """After a reload that names another model."""
        if not self._chosen and former.agent.model != self._host.config.agent.model:
            self._current.pop(former.agent.model, None)
            self._release_unused()

    async def close(self) -> None:
        for model in self._all:
            await model.close()
