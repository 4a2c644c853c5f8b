"""Puts a program's sandbox together: its files, its gateway, its tokens and the backend that enforces them."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.builtin_plugins.policies.sandbox.backends import Launch, choose_backend
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.layout import lay_out
from agenthost.builtin_plugins.policies.sandbox.network.gateway import User, open_gateway
from agenthost.builtin_plugins.policies.sandbox.network.tokens import (
    brokered_tokens,
    files_with_tokens,
    with_placeholders,
)
from agenthost.builtin_plugins.policies.sandbox.paths import real
from agenthost.builtin_plugins.policies.sandbox.refusals import Refusals, paths_in_errors, with_answers
from agenthost.builtin_plugins.support.processes import base_environment
from agenthost.builtin_plugins.support.sandboxing import Confined, Program, Sandbox
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Host


@dataclass
class OpenSandbox:
    """A sandbox that is ready for its program to start."""

    command: Sequence[str]
    env: dict[str, str]
    view: FileView
    refusals: Refusals


@asynccontextmanager
async def open_sandbox(host: Host, program: Program, sandbox: Sandbox) -> AsyncIterator[OpenSandbox]:
    """Prepare a program's sandbox, and carry its connections until the block ends."""
    sandbox = with_answers(host, program.plugin, sandbox)
    backend = await choose_backend(host, sandbox)
    # A command may have printed a newer token meanwhile, and an older one in the program would get no placeholder.
    fresh: tuple[Sequence[str], dict[str, str]] = await host.secrets.renew((program.command, dict(program.env)))
    program = replace(program, command=fresh[0], env=fresh[1])
    tokens = brokered_tokens(host, program, sandbox)
    program = with_placeholders(program, tokens)
    view, env = await lay_out(host, program, sandbox)
    cwd = real(program.cwd or host.config.project)
    refusals = Refusals(host, program.plugin, sandbox, view, cwd)
    async with AsyncExitStack() as cleanup, in_background() as tasks:
        temporary = tempfile.TemporaryDirectory(prefix="agenthost-sandbox-", ignore_cleanup_errors=True)
        folder = real(cleanup.enter_context(temporary))
        if tokens:
            for file in files_with_tokens(host, program, tokens):
                view.hide(file)
            env |= _trust_broker(host, folder, view, env)
        # A process with no network gets a gateway too, so that what it tries to reach can be named.
        gateway = None
        if sandbox.network is not True and backend.has_gateway:
            opening = open_gateway(host, program.network or object(), sandbox.hosts, User(tokens, refusals))
            gateway = await cleanup.enter_async_context(opening)
        launch = Launch(program.command, env, cwd, sandbox, view, gateway, folder, tasks, cleanup)
        command, env = await backend.wrap(launch)
        yield OpenSandbox(command, env, view, refusals)


def _trust_broker(host: Host, folder: Path, view: FileView, env: dict[str, str]) -> dict[str, str]:
    """Show the process the broker's certificate, and return the variables that make it trust that."""
    from agenthost.builtin_plugins.policies.sandbox.network.certificates import Authority

    (folder / "trusted").mkdir()
    view.show(folder / "trusted")
    return host.shared(Authority).write_bundles(folder / "trusted", base_environment() | env)


@asynccontextmanager
async def confine_command(host: Host, program: Program, sandbox: Sandbox) -> AsyncIterator[Confined]:
    """Confine a command of the shell or of a hook."""
    async with open_sandbox(host, program, sandbox) as opened:

        async def explain_refusals(errors: str) -> list[str]:
            opened.refusals.check_paths(paths_in_errors(errors), errors=errors, writes=False)
            return await opened.refusals.explain(0, has_failed=bool(errors))

        yield Confined(opened.command, opened.env, explain_refusals)
