"""`[tools] search`, which decides for both tools and skills whether they are listed or searched."""

from typing import Literal

from agenthost.hookspecs import Setting

SEARCH_MODE: Setting[str] = Setting("search", Literal["auto", "always", "never"], "auto", on=("tools",), trust=False)
