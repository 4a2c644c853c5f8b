"""What trust covers across the layers: the team's file by itself, then what one person's files change.

The team's file is listed whole, because --locked runs what agent.local.toml would otherwise replace.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from agenthost.hookspecs import Json, Permission, Project
from agenthost.host.security.permissions import digests, permissions, table_permission

if TYPE_CHECKING:
    from agenthost.host.project.project import OpenProject

OWN_FILE = "your own agent.toml"


@contextmanager
def view(host: Project, *layers: str) -> Iterator[Project]:
    """The project as these of its files alone make it."""
    config = host.config
    wanted: Json = {layer: data if layer in layers else {} for layer, data in config.files.items()}
    if wanted == config.layers:
        yield host
    else:
        with cast("OpenProject", host).with_files(wanted) as project:
            yield project


def _local_changes(host: Project, team: list[Permission]) -> Iterator[Permission]:
    with view(host, "team", "local") as project:
        merged = permissions(project, host)
    before, after = digests(team, ""), digests(merged, "")
    changed = [item for item in merged if before.get(item.subject) != after[item.subject]]
    changed += [Permission(subject, ["is not used"], None) for subject in before if subject not in after]
    for item in changed:
        yield item._replace(subject=f"{item.subject}, with {host.config.local_path.name}")


def covered(host: Project) -> list[Permission]:
    """What a person consents to."""
    with view(host, "team") as project:
        team = permissions(project, host)
    return [*team, *_local_changes(host, team)] if host.config.files.get("local") else team


def own_file(host: Project) -> list[Permission]:
    """What the user's own file lends needs no consent, but a tool call must not change it."""
    lent = host.config.layers.get("user")
    return [table_permission(host.config, OWN_FILE, lent)] if lent else []


def watched(host: Project) -> list[Permission]:
    return [*covered(host), *own_file(host)]
