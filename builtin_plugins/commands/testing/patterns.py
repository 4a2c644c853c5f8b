"""A case's regular expressions, none of which can take for ever."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agenthost.hookspecs import Fault

SECONDS = 1
MAX_REPEATS = 100_000  # the library unrolls counted repeats as it compiles, where no timeout applies


class Pattern:
    def __init__(self, text: str) -> None:
        """Raises `ValueError`."""
        import regex

        self.text = text
        if math.prod(int(count) or 1 for count in re.findall(r"\{\s*(\d+)", text)) > MAX_REPEATS:
            raise ValueError(f"its counts multiply to over {MAX_REPEATS:,}")
        try:
            self._compiled = regex.compile(text)
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(str(error)) from None

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, MemoryError):
            raise Fault(f"The pattern `{self.text}` took over {SECONDS} s. Make it simpler.") from None

    def is_in(self, text: str) -> bool:
        with self._in_time():
            return self._compiled.search(text, timeout=SECONDS) is not None

    def fits_any_text(self) -> bool:
        """As `.*` and `yes|` do. One that fits the empty text may still forbid a word, a character or a length."""
        with suppress(Fault):
            if self.is_in("") and not re.search(r"\(\?<?!", self.text):
                return self.is_in("".join(map(chr, range(0x20000))))
        return False

    def blanked(self, text: str) -> str:
        with self._in_time():
            return self._compiled.sub(lambda match: "<varies>" if match[0] else "", text, timeout=SECONDS)
