"""Telling that two addresses are releases of one plugin."""

import re
from urllib.parse import unquote, urljoin

_DOTTED = r"\d+(\.\d+)+"
_VERSION = (
    rf"(?<![^/_-])(v\d+(\.\d+)*|{_DOTTED})"
    r"([-._+]?(alpha|beta|build|dev|post|pre|rc|a|b)(\.?\d+)?){0,3}"
    r"(-[0-9a-f]{8})?(?=/|\.(zip|mcpb|dxt)\b)"  # with the hash that `pack` may add
)
_BUILD = r"v?\d+|[0-9a-f]{7,}"  # a number or a commit


def without_version(source: str) -> str:
    """The source with its version replaced by `*`, as the origin that its secrets and data belong to.

    Bare numbers and the first folder stay: they may name an owner. Origins are stored, so the rule must not change.
    """
    site, path = re.findall(r"(?s)^(\w+://[^/]*(?:/[^/]*(?=/))?|)(.*)", source)[0]
    return f"{site}{re.sub(_VERSION, '*', path)}"


def could_be_earlier_release(pinned: str, listed: str, feed: str) -> bool:
    """Whether a pinned link is under the feed, or beside the listed link but for folders that name a release.

    The digest still has to match, and no secret depends on it. So any tag with a version in it counts, and any build.
    """
    if ".." in unquote(pinned).replace("\\", "/").split("/"):
        return False
    return pinned.startswith(urljoin(feed, ".")) or _other_folders(pinned) == _other_folders(listed)


def _other_folders(url: str) -> list[str]:
    steps = url.split("/")[:-1]
    return steps[:3] + ["" if re.search(_DOTTED, step) or re.fullmatch(_BUILD, step) else step for step in steps[3:]]
