"""Repairs what a model plainly meant: arguments of the wrong type, a tool's name, and thinking or calls in its text."""

from collections.abc import Generator
from dataclasses import replace

from agenthost.hookspecs import Handler, Log, OpenModel, Run, Tool, ToolCall, ToolResult, hookimpl, wrap_model


@hookimpl(wrapper=True)
def provide_model() -> Generator[None, OpenModel | None, OpenModel | None]:
    from agenthost.builtin_plugins.middleware.repairs.replies import RepairingModel

    return wrap_model((yield), RepairingModel)


@hookimpl(wrapper=True, tryfirst=True)
def route_call(tool: Tool, run: Run) -> Generator[None, Handler | None, Handler | None]:
    """Outermost, so that other extensions and approval see what runs. The model's own message stays as it was."""
    handler = yield
    if handler is None or not run.conversation.id:  # a person's or a client's call is taken at its word
        return handler
    from agenthost.builtin_plugins.middleware.repairs.arguments import repaired, with_own_keys

    async def run_repaired(call: ToolCall) -> ToolResult:
        arguments = repaired(with_own_keys(call.arguments, tool), tool.input_schema)
        if arguments is not call.arguments:
            run.emit(Log("repairs", f"The arguments of {tool.name} were converted to fit its schema."))
            call = replace(call, arguments=arguments)
        return await handler(call)

    return run_repaired
