"""Rewrites the files of the manual that come from the code. With --check, it only names those that are out of date."""

import json
import sys
import tempfile
from pathlib import Path

from generators import api, commands, picture, settings

from agenthost.host.testing import ScratchProject

DOCS = Path(__file__).resolve().parent


def generate(project):
    """Return the text of each generated file, by its path under docs."""
    schema = project.run("schema").stdout
    return {
        "agent.schema.json": schema,
        "reference/api.md": api.page() + "\n",
        "reference/commands.md": commands.page() + "\n",
        "reference/settings.md": settings.page(json.loads(schema)) + "\n",
        "stale-test.svg": picture.draw(picture.session(project, DOCS.parent / "examples" / "team-clock")),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        files = {DOCS / path: text for path, text in generate(ScratchProject(Path(folder))).items()}
    outdated = [file for file, text in files.items() if not file.exists() or file.read_text("utf-8") != text]
    if outdated and "--check" in sys.argv:
        sys.exit(f"Out of date: {', '.join(file.name for file in outdated)}. Run: python docs/generate.py")
    for file in outdated:
        file.write_text(files[file], "utf-8", newline="\n")
        print(f"Wrote {file}")


if __name__ == "__main__":
    main()
