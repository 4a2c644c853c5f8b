"""What trust covers of agent.lock. A tree can name any package at any address, so it decides what code runs."""

from collections.abc import Iterator

from agenthost.builtin_plugins.lock.packages.records import BUILDS, read_pins
from agenthost.hookspecs import Config, Permission


def permissions(config: Config) -> Iterator[Permission]:
    for key, pin in read_pins(config).items():
        lines = [f"runs {pin.title} from the locked tree {pin.digest[:19]}"]
        if pin.scripts == [BUILDS]:
            lines.append("builds its packages from source, with all of your rights")
        elif pin.scripts:
            lines.append(f"runs the install scripts of {', '.join(pin.scripts)}, with all of your rights")
        yield Permission(f"packages of {key}", lines, [pin.installer, pin.request, pin.digest, pin.scripts])
