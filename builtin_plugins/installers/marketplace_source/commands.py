"""The `marketplace` and `search` commands."""

import anyio
import click

from agenthost.builtin_plugins.installers import _registry as registry
from agenthost.builtin_plugins.installers._registry import ListedServer
from agenthost.builtin_plugins.installers.marketplace_source import MARKETPLACES
from agenthost.builtin_plugins.installers.marketplace_source.feeds import (
    DEFAULT,
    Feed,
    Feeds,
    location_for_config,
    marketplace_locations,
    read_feed,
)
from agenthost.builtin_plugins.support.config_edits import delete_key, set_key
from agenthost.builtin_plugins.support.json_data import text_at
from agenthost.builtin_plugins.support.ranking import Index
from agenthost.builtin_plugins.support.sources import prefix_errors
from agenthost.builtin_plugins.support.terminal import echo_table, json_option
from agenthost.builtin_plugins.support.urls import redact_urls, without_login
from agenthost.hookspecs import Fault, Host, Json, UsageFault
from agenthost.host import CommandLine, did_you_mean, echo_json, host_command, is_valid_id, notice

PAGE_SECONDS = 4
TOTAL_SECONDS = 12
MAX_PAGES = 10
MAX_WORDS = 3
MIN_SEARCH = 3  # characters: a registry may refuse fewer


def _warn_of_skipped_entries(host: Host, name: str, feed: Feed) -> None:
    for entry, cause in feed.skipped:
        host.warn(f"marketplace `{name}`: `{entry}` was skipped: {cause}")


@click.group("marketplace")
def marketplace() -> None:
    """Add, list and remove marketplaces."""


async def _set_registry(host: Host, url: str) -> None:
    """Check that the URL answers as an MCP registry, unless it is `off`, and save it in agent.toml."""
    if url != registry.OFF:
        with prefix_errors(url):
            await registry.read_page(url, {"limit": "1"}, PAGE_SECONDS)
    with host.editing() as document:
        set_key(document, ("marketplaces", registry.NAME), url)
    notice(f"The MCP registry is now {redact_urls(url)}, in {host.config.path}")


@marketplace.command("add")
@click.argument("name")
@click.argument("url")
@host_command
async def add(cli: CommandLine, name: str, url: str) -> None:
    """Add a marketplace. URL is a JSON feed's address or path, a folder, OWNER/REPO or a repository's URL."""
    if not is_valid_id(name):
        raise UsageFault(f"`{name}` is not a usable name. Use letters, digits, '.' and '-'.")
    if url != without_login(url):
        raise UsageFault("A login in the URL would be saved in agent.toml. Put it in ~/.netrc or a credential helper.")
    async with cli.host() as host:
        if registry.is_registry_setting(name, url):
            await _set_registry(host, url)
            return
        with prefix_errors(url):
            location = await location_for_config(host, url)
        existing = marketplace_locations(host).get(name, location)
        if existing != location:
            step = "Choose another name." if name == DEFAULT else "Remove it first, or choose another name."
            raise UsageFault(f"The marketplace `{name}` is already {redact_urls(existing)}. {step}")
        with prefix_errors(url):
            feed = await read_feed(host, location)
        _warn_of_skipped_entries(host, name, feed)
        with host.editing() as document:
            set_key(document, ("marketplaces", name), location)
        notice(f"Added {name} in {host.config.path}. Plugins listed: {len(feed.entries)}; see `agenthost search`.")


@marketplace.command("list")
@json_option
@host_command
async def list_marketplaces(cli: CommandLine, as_json: bool) -> None:
    """List the marketplaces."""
    async with cli.host() as host:
        registry_url = host.hook.registry_url(host=host)
        known = marketplace_locations(host) | ({registry.NAME: registry_url} if registry_url else {})
        rows = [(name, redact_urls(location)) for name, location in known.items()]
        if as_json:
            echo_json([{"name": name, "url": url} for name, url in rows])
        else:
            echo_table(("NAME", "URL"), rows, "")


@marketplace.command("remove")
@click.argument("name")
@host_command
async def remove(cli: CommandLine, name: str) -> None:
    """Remove a marketplace. Plugins that were installed from it stay."""
    async with cli.host() as host:
        config = host.config
        if name not in MARKETPLACES.get(config):
            why = "It is built in." if name == DEFAULT else did_you_mean(name, MARKETPLACES.get(config)).strip()
            if name == registry.NAME:
                why = f"It is built in, and `agenthost marketplace add {name} {registry.OFF}` turns it off."
            raise UsageFault(f"{config.path} has no marketplace `{name}`. {why}".strip())
        if config.file_of("marketplaces", name) != config.path:
            raise UsageFault(f"The marketplace `{name}` is in {config.file_of('marketplaces', name)}. Remove it there.")
        with host.editing() as document:
            delete_key(document, ("marketplaces", name))
        notice(f"Removed {name} from {config.path}")
        users = [id for id, table in config.plugins.items() if (table.source or "").endswith(f"@{name}")]
        if users:
            host.warn(f"`sync` and `update` can no longer fetch {', '.join(users)}. Remove them, or add it again.")


@click.command("search")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@json_option
@host_command
async def search(cli: CommandLine, words: tuple[str, ...], as_json: bool) -> None:
    """Search the marketplaces and the MCP registry. `agenthost add SOURCE` installs a result.

    With no TEXT, it lists all that the marketplaces have.
    """
    async with cli.host() as host:
        found = []
        for name, feed in (await host.shared(Feeds).read_all()).items():
            _warn_of_skipped_entries(host, name, feed)
            for entry in feed.entries.values():
                details = {key: text_at(entry.data, key) for key in ("name", "version", "description")}
                found.append({"id": entry.name, "marketplace": name, "source": f"{entry.name}@{name}", **details})
        query = " ".join(words).strip()
        if query:
            index = Index([(plugin["id"], f"{plugin['name']} {plugin['description']}") for plugin in found])
            ranked = index.search(query, len(found))
            partial = [row for row, plugin in enumerate(found) if query.lower() in plugin["source"].lower()]
            found = [found[row] for row in dict.fromkeys([*ranked, *partial])]
        found += await _search_registry(host, query)
        if as_json:
            echo_json(found)
        else:
            rows = [(plugin["source"], plugin["version"], plugin["description"]) for plugin in found]
            echo_table(("SOURCE", "VERSION", "DESCRIPTION"), rows, "Nothing matches. `agenthost search` lists all.")


def _searchable_text(listed: ListedServer) -> str:
    """Return a server's name, title and description in lower case, without the common prefix `io.github.`."""
    about = (text_at(listed.server, key) for key in ("title", "description"))
    return " ".join((listed.name.removeprefix("io.github."), *about)).lower()


async def _collect_matches(url: str, words: list[str], found: list[ListedServer]) -> bool:
    """Add the servers that match any word to `found`. Return False if a limit cut the search short.

    Names that start with a word are requested first, so that they are not the ones cut off.
    """
    texts = [text for text in (*(f"/{word}" for word in words if "/" not in word), *words) if len(text) >= MIN_SEARCH]
    with anyio.move_on_after(TOTAL_SECONDS):
        return all([await registry.search(url, text, "latest", found, MAX_PAGES, PAGE_SECONDS) for text in texts])
    return False


def _search_result(listed: ListedServer) -> Json:
    mark = "(deprecated) " if listed.status == "deprecated" else ""
    return {
        "id": listed.name,
        "marketplace": registry.NAME,
        "source": f"{listed.name}@{registry.NAME}",
        "name": text_at(listed.server, "title") or listed.name,
        "version": text_at(listed.server, "version"),
        "description": mark + text_at(listed.server, "description"),
    }


async def _search_registry(host: Host, query: str) -> list[Json]:
    """Return the registry's matches for a query, best first. On a failure, warn and return those found so far."""
    url, words = host.hook.registry_url(host=host), query.lower().split()
    if not (url and words):
        return []
    if registry.registry_setting(host):
        await host.require_trust()
    found: list[ListedServer] = []
    try:
        if not await _collect_matches(url, sorted(words, key=len, reverse=True)[:MAX_WORDS], found):
            host.warn("the MCP registry has more matches than were read. Search for more of the name.")
    except Fault as fault:
        host.warn(
            f"the MCP registry was not searched in full: {fault} {registry.VARIABLE}={registry.OFF} leaves it out."
        )
    matches = [
        listed
        for listed in {listed.name: listed for listed in found}.values()
        if listed.status != "deleted"
        and all(word in _searchable_text(listed) or ("." in word and word in listed.name.lower()) for word in words)
    ]
    index = Index([(listed.name.removeprefix("io.github."), _searchable_text(listed)) for listed in matches])
    order = dict.fromkeys([*index.search(query, len(matches)), *range(len(matches))])
    return [_search_result(matches[row]) for row in sorted(order, key=lambda row: matches[row].status == "deprecated")]
