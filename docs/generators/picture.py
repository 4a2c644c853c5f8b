"""Draws the README's picture: what `agenthost test` really prints after one word of an example's skill is changed."""

import html
import shutil
import textwrap

SKILL = "skills/handover/SKILL.md"
OLD, NEW = "date", "weekday"
COLUMNS, CHARACTER, LINE, MARGIN = 94, 8.5, 20, 20
# The colour of a line, by how it starts.
COLOURS = {"$": "#ffffff", "PASSED": "#7ee787", "STALE": "#f2cc60", "E   - ": "#ff7b72", "E   + ": "#7ee787"}
SVG = """\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>
<g font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14">
{texts}
</g>
</svg>
"""


def session(project, example):
    """Return the lines of a terminal in which the example's cases are replayed after the edit."""
    shutil.copytree(example, project.dir, dirs_exist_ok=True)
    project.write(SKILL, (project.dir / SKILL).read_text("utf-8").replace(OLD, NEW))
    output = project.run("test", "--jobs", "1", code=1, trusted=False).stdout
    *lines, _timing = output.strip().splitlines()  # which differs on each run
    return [f"$ sed -i s/{OLD}/{NEW}/ {SKILL}", "$ agenthost test", *"\n".join(lines).strip().splitlines()]


def escaped(text):
    return html.escape(text).replace(" ", "\N{NO-BREAK SPACE}")  # browsers collapse ordinary spaces


def draw(lines):
    rows = []
    for line in lines:
        colour = next((colour for start, colour in COLOURS.items() if line.startswith(start)), "#b1bac4")
        rows += [(part, colour) for part in textwrap.wrap(line, COLUMNS, subsequent_indent=" " * 6) or [""]]
    texts = [
        f'<text x="{MARGIN}" y="{MARGIN + 14 + at * LINE}" fill="{colour}">{escaped(text)}</text>'
        for at, (text, colour) in enumerate(rows)
        if text
    ]
    size = {"width": round(COLUMNS * CHARACTER) + 2 * MARGIN, "height": len(rows) * LINE + 2 * MARGIN}
    return SVG.format(texts="\n".join(texts), **size)
