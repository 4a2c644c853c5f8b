"""What the installers and the formats both know of MCP bundles."""

from pathlib import Path

from agenthost.hookspecs import Plugin
from agenthost.host import short_hash

SUFFIXES = (".mcpb", ".dxt")
FOLDER = "${__dirname}"  # a manifest's name for the bundle's own folder


def is_bundle(source: object) -> bool:
    """Whether a path or a URL is spelled as a bundle's."""
    return isinstance(source, str) and source.partition("?")[0].lower().endswith(SUFFIXES)


def bundle_file(source: str) -> str:
    """Where a plugin keeps a bundle that it names. One at a URL is downloaded as the plugin is installed."""
    return f".bundles/{short_hash(source)}.mcpb" if "://" in source else source.removeprefix("./")


def make_runnable(bundle: Plugin, root: Path) -> None:
    """A bundle that was packed on Windows has no executable bits."""
    for spec in bundle.servers:
        program = Path(spec.command.replace(FOLDER, str(root))).resolve()
        if spec.command.startswith(FOLDER) and program.is_relative_to(root.resolve()) and program.is_file():
            program.chmod(0o755)
