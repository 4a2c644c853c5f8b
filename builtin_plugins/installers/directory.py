"""Uses a plugin's folder in place, where `source` is a directory."""

from collections.abc import Iterator

from agenthost.builtin_plugins.shared.origins import directory_origin
from agenthost.hookspecs import Candidate, Config, hookimpl


@hookimpl
def discover(config: Config) -> Iterator[Candidate]:
    for name, table in config.plugins.items():
        if table.source and (path := config.resolve(table.source)).is_dir():
            yield Candidate(path, directory_origin(config, path), id=name)
