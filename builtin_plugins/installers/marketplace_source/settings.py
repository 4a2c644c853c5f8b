"""`[marketplaces]`: feeds, by name."""

from agenthost.hookspecs import Setting

MARKETPLACES: Setting[dict[str, str]] = Setting("marketplaces", dict[str, str], {}, merge="lend")
