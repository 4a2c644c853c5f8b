"""Choosing the model, and keeping it open from one run to the next."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup, TaskStatus

from agenthost.hookspecs import Fault, Host, Model, ProviderSpec, UsageFault
from agenthost.host.project.binding import bind_provider
from agenthost.host.project.config import nearest


def _choose(host: Host, name: str | None) -> ProviderSpec:
    if not name and not host.config.path.exists():
        raise UsageFault("This folder has no agent.toml. Write one with `agenthost init`, or name one with -c.")
    if not name:
        raise UsageFault(
            f'No model is set. Put model = "PROVIDER/MODEL" under [agent] in {host.config.path}, or pass --model. '
            "`agenthost models` lists the providers."
        )
    provider, _, model = name.partition("/")
    if (spec := host.providers.get(provider)) is None:
        causes = "".join(f"\n{item}" for item in host.diagnostics if provider.startswith(f"plugin:{item.plugin}:"))
        raise UsageFault(
            f"There is no provider `{provider}`.{nearest(provider, host.providers)} "
            f"Write a model as PROVIDER/MODEL, and see `agenthost models`.{causes}"
        )
    try:
        spec = bind_provider(host, spec)
    except Fault as fault:
        raise Fault(f"provider `{provider}`: {fault}") from None
    if not (model := model or spec.default_model or next(iter(spec.models), "")):
        raise UsageFault(f"The provider `{provider}` has no default model. Name one, as in `{provider}/MODEL`.")
    return replace(spec, model=model)


class ModelSlot:
    """Holds one open model, in a task of its own, so that any task may switch it."""

    def __init__(self, host: Host, tasks: TaskGroup) -> None:
        self._host, self._tasks = host, tasks
        self._current: tuple[ProviderSpec, Model] | None = None
        self._switching = anyio.Lock(fast_acquire=True)
        self._release = anyio.Event()

    async def open(self, name: str | None) -> tuple[ProviderSpec, Model]:
        async with self._switching:
            if self._current is None or name:
                host = self._host
                spec = _choose(host, name or host.options.model or host.config.agent.model)
                opened = host.hook.provide_model(spec=spec, host=host)
                if opened is None:
                    raise UsageFault(
                        f"No loaded extension has the provider type `{spec.type}`. "
                        f"Check `type` in [providers.{spec.name}], and see `agenthost extensions`."
                    )
                release = anyio.Event()
                model = await self._tasks.start(self._hold, opened, release)
                self.close()
                self._current, self._release = (spec, model), release
            return self._current

    async def _hold(
        self, opened: AbstractAsyncContextManager[Model], release: anyio.Event, task_status: TaskStatus[Model]
    ) -> None:
        async with opened as model:
            task_status.started(model)
            await release.wait()

    def close(self) -> None:
        self._release.set()
