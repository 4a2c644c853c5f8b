"""Keeps a provider's short-lived credentials fresh, and repeats a request whose credentials had expired."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from agenthost.hookspecs import Fault, Host, ProviderFault, Stream

T = TypeVar("T")
R = TypeVar("R")
MAX_RENEWALS = 10  # for one request


def is_refused_login(fault: ProviderFault) -> bool:
    return fault.rejected and fault.unusable


class Login(Generic[T]):
    """The settings of one provider that may hold what a reference's command printed, such as its headers."""

    def __init__(self, host: Host, provider: str, values: T) -> None:
        self._secrets, self._provider, self._values = host.secrets, provider, values
        self._accepted: list[T] = []

    async def _renew(self, values: T, *, refused: bool = False) -> T:
        try:
            return await self._secrets.renew(values, refused=refused)
        except Fault as fault:
            raise ProviderFault(f"provider `{self._provider}`: {fault}", unusable=True) from None

    async def call(self, send: Callable[[T], Awaitable[R]], stream: Stream) -> R:
        """Call `send` with fresh values, and again with newer ones if those are refused.

        Values that once worked have only expired. The second refusal of any others shows that the login is wrong.
        """
        values, refused = await self._renew(self._values), list[T]()
        while True:
            try:
                result = await send(values)
            except ProviderFault as fault:
                refused.append(values)
                is_wrong = sum(each not in self._accepted for each in refused) > 1 or len(refused) > MAX_RENEWALS
                if is_wrong or not is_refused_login(fault):
                    raise
                values = await self._renew(values, refused=True)
                if values in refused:
                    raise
                stream.discard(f"The provider `{self._provider}` refused its token, so a new one is used.")
            else:
                self._accepted = [values, *(each for each in self._accepted if each != values)][:MAX_RENEWALS]
                return result
