"""Failures that a user is meant to read: each names the thing at fault, the cause and the next step."""


class Fault(Exception):
    """An expected failure, shown with no traceback. Raised in a tool call, it becomes that call's result."""

    exit_code = 1  # of a command that ends with this fault


class UsageFault(Fault):
    """The command line or agent.toml is wrong."""

    exit_code = 2


class Rejected(Fault):
    """A plugin's directory is in this format, but nothing in it may load. `validate` raises it."""

    def __init__(self, message: str, *, format: str | None, path: str = "") -> None:
        super().__init__(message)
        self.format = format
        self.path = path


class Incomplete(Fault):
    """The run ended at a limit. `text` is as much of the answer as there is."""

    exit_code = 3

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class CutShort(Incomplete):
    """A reply reached its limit of tokens."""


class Denied(Fault):
    """An approval check refused a call. `reason` is a clause, such as "a person refused it"."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The call did not run: {reason}.")
        self.reason = reason


class StopRun(Fault):
    """A failure that ends the whole run, even when it is raised in a tool call."""


class ApprovalNeeded(StopRun):
    """A call needs approval, and nobody can give it.

    `is_waiting` means that it was stored for a later decision. A run that goes on comes back to it, at any depth.
    """

    exit_code = 4

    def __init__(self, *args: object, is_waiting: bool = False) -> None:
        super().__init__(*args)
        self.is_waiting = is_waiting


class Interrupted(StopRun):
    """The person stopped the run, as with Ctrl-C."""

    exit_code = 130


class ProviderFault(Fault):
    """A model request failed. `transient` means that the same request may succeed, after `retry_after` seconds.

    `rate_limited` means that the provider is over its limit or overloaded, so other requests should wait too. It
    implies `transient`. `rejected` means that it called the key or the request wrong, so no fallback is tried.
    `unusable` means that no request can succeed until the key, the credit, the model's name or the endpoint is fixed.
    """

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        rate_limited: bool = False,
        retry_after: float | None = None,
        rejected: bool = False,
        unusable: bool = False,
    ) -> None:
        super().__init__(message)
        self.transient = transient or rate_limited
        self.rate_limited = rate_limited
        self.retry_after = retry_after
        self.rejected = rejected
        self.unusable = unusable


class ContextFull(ProviderFault):
    """The provider refused the request as too long. `limit` is its context size in tokens, if it said."""

    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class Refused(ProviderFault):
    """The model declined to answer, or the provider filtered its reply."""


class NotDelivered(Fault):
    """A connection is dead, and the server never ran the call, so the call may be sent again."""


class ConnectionLost(Fault):
    """A connection died with a request in flight, so the request's outcome is unknown."""
