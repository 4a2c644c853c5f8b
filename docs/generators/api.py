"""Writes the reference of the public Python API, from the source's signatures, docstrings and comments."""

import ast
import importlib
import inspect
import pkgutil
import re

from agenthost.builtin_plugins import MODULES, support
from agenthost.hookspecs import hooks

KERNEL = ("agenthost.hookspecs", "agenthost.host", "agenthost.host.testing")
INTRODUCTION = """\
# Python API reference

Every name that an extension or an embedding program may import, and every hook. All else is private, and may change.
[Extensions](extensions.md) shows how they are used, and `help()` gives each one's details.

This page is generated from the source, by `python docs/generate.py`."""


def public_modules():
    names = sorted(info.name for info in pkgutil.iter_modules(support.__path__) if not info.name.startswith("_"))
    return [*KERNEL, *(f"{support.__name__}.{name}" for name in names)]


def public_names(module_name):
    """List a package's `__all__`, or else the names without an underscore that a module defines."""
    module = importlib.import_module(module_name)
    defined = (name_of(node) for node in ast.parse(inspect.getsource(module)).body)
    return sorted(getattr(module, "__all__", [name for name in defined if name[:1] not in "_"]), key=str.lower)


def find_definition(module_name, name):
    """Return the statement that defines a name, and the lines of its file, following imports."""
    source = inspect.getsource(importlib.import_module(module_name))
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return find_definition(node.module, name)
        if name_of(node) == name:
            return node, source.splitlines()
    raise LookupError(f"{module_name} does not define {name}")


def name_of(node):
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else getattr(node, "name", "")


def signature(node):
    if isinstance(node, ast.ClassDef):
        return f"class {node.name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()")
    if isinstance(node, ast.AnnAssign):
        return f"{name_of(node)}: {ast.unparse(node.annotation)}"
    if isinstance(node, ast.Assign):
        return name_of(node)
    if "property" in map(ast.unparse, node.decorator_list):
        return f"{node.name}: {ast.unparse(node.returns)}"
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"{prefix}{node.name}({arguments}) -> {ast.unparse(node.returns)}".removesuffix(" -> None")


def description(node, lines):
    """Return the first paragraph of a definition's docstring, or else the comments above it and beside it."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())
    start = node.lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    comments = [line.strip().removeprefix("# ") for line in lines[start : node.lineno - 1]]
    comments.append(lines[node.lineno - 1].partition("  # ")[2])
    return " ".join(filter(None, comments))


def entry(node, lines, indent=""):
    text = description(node, lines)
    yield f"{indent}- `{signature(node)}`{': ' if text else ''}{text}"
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        is_setter = any(ast.unparse(each).endswith(".setter") for each in getattr(member, "decorator_list", ()))
        if (name_of(member)[:1] not in "_" or name_of(member) == "__init__") and not is_setter:
            yield from entry(member, lines, indent + "  ")


def hook_entries(holder):
    """Describe each hook that a module or a class declares."""
    source = inspect.getsource(holder)
    for node in ast.walk(ast.parse(source)):
        marks = [ast.unparse(each) for each in getattr(node, "decorator_list", ())]
        if any(mark.startswith("hookspec") for mark in marks):
            is_first = "firstresult" in marks[0] and "first result" not in description(node, [])
            yield next(entry(node, [])) + (" The first result counts." if is_first else "")


def page():
    sections = [INTRODUCTION, "## The kernel's hooks", "\n".join(hook_entries(hooks)), "## Built-ins' hooks"]
    for path in sorted(MODULES, key=lambda path: path.rpartition(".")[2]):
        extension = importlib.import_module(f"agenthost.builtin_plugins.{path}")
        if hasattr(extension, "add_hookspecs"):
            sections.append(f"Declared by `{path.rpartition('.')[2].replace('_', '-')}`:")
            sections.append("\n".join(hook_entries(extension.add_hookspecs())))
    for name in public_modules():
        module = importlib.import_module(name)
        entries = (entry(*find_definition(name, each)) for each in public_names(name))
        sections += [f"## {name}", module.__doc__.strip(), "\n".join(line for lines in entries for line in lines)]
    return "\n\n".join(sections)
