"""Passing a changed spec on to the other implementations of `launch`."""

from contextlib import AbstractAsyncContextManager

from agenthost.hookspecs import Connection, Fault, Host, Link, ServerSpec


def relaunch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection]:
    """The caller is asked again too, so it must decline the spec as it has changed it."""
    opened: AbstractAsyncContextManager[Connection] | None = host.hook.launch(spec=spec, link=link, host=host)
    if opened is None:
        raise Fault(f"no loaded extension has the transport `{spec.transport}`. See `agenthost extensions`.")
    return opened
