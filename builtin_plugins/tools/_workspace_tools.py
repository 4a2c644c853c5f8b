"""Defines the workspace's tools: their names, descriptions and argument schemas."""

from agenthost.hookspecs import Json, Tool, ToolKind


def _tool(name: ToolKind, description: str, required: Json, optional: Json) -> Tool:
    writes = name in ("write", "edit")
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    annotations = {"readOnlyHint": not writes, "destructiveHint": writes, "openWorldHint": False}
    return Tool(
        f"workspace__{name}",
        description,
        schema,
        annotations,
        never_asks=name == "ask",
        strict=True,
        kind=name,
        subject="question" if name == "ask" else "path",
    )


def _string(description: str = "") -> Json:
    return {"type": "string", "description": description} if description else {"type": "string"}


_PATH = _string("Relative to the project's folder.")
READ = _tool(
    "read",
    "Read a text file or an image of the project. Each line comes after its number and a tab, which are not part "
    "of the file.",
    {"path": _PATH},
    {
        "offset": {"type": "integer", "description": "Only for a long file: the first line to read, from 1."},
        "limit": {"type": "integer", "description": "Only for a long file: how many lines. The default is 2000."},
    },
)
WRITE = _tool(
    "write",
    "Create a file, or replace the whole of one that you have read. To change a part, use workspace__edit.",
    {"path": _PATH, "content": _string()},
    {},
)
EDIT = _tool(
    "edit",
    "Replace text in a file. `old` must occur exactly once, with the same indentation and without line numbers.",
    {"path": _PATH, "old": _string(), "new": _string()},
    {"replace_all": {"type": "boolean", "description": "Replace `old` wherever it occurs, as for a rename."}},
)
GLOB = _tool(
    "glob",
    "List the project's files by name, less those in .gitignore.",
    {"pattern": _string("Such as src/**/*.{ts,tsx}. With no slash, as in *.py, it matches at any depth.")},
    {"path": _string("The folder to look in.")},
)
GREP = _tool(
    "grep",
    "Search the project's files for a regular expression, in ripgrep's syntax. It leaves out files that are in "
    ".gitignore, are binary, may hold credentials or are restricted by a rule.",
    {"pattern": _string()},
    {
        "path": _string("A file or a folder."),
        "glob": _string("Only the files that match this, such as *.py."),
        "ignore_case": {"type": "boolean"},
        "context": {"type": "integer", "description": "Lines to show before and after each match."},
        "files_only": {"type": "boolean", "description": "Give only the files' names."},
    },
)
ASK = _tool(
    "ask",
    "Ask the user a question that you cannot settle by yourself, and wait for the answer.",
    {"question": _string()},
    {"options": {"type": "array", "items": {"type": "string"}, "description": "Answers to suggest."}},
)
TOOLS = (READ, WRITE, EDIT, GLOB, GREP, ASK)
