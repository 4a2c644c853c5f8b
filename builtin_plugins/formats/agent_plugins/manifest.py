"""An Agent Plugins package, from its plugin.json. Section numbers are those of the 1.0.0 specification."""

import re
from typing import Any

from pydantic import Field, field_validator

from agenthost.builtin_plugins.formats._common.components import read_skills
from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.builtin_plugins.formats._common.shapes import ClosedShape, Shape, parse_manifest, report_unknown
from agenthost.builtin_plugins.formats.agent_plugins.servers import read_servers, schema_problem
from agenthost.hookspecs import Diagnostic, Plugin, Rejected, Report


class Author(ClosedShape):
    name: str = ""
    email: str = ""
    url: str = ""


class Package(Shape):
    schema_: str = Field(alias="$schema")
    name: str
    version: str = ""
    description: str = ""
    author: Author = Field(default_factory=Author)
    homepage: str = ""
    repository: str = ""
    license: str = ""
    keywords: list[str] = Field(default_factory=list)
    extensions: Any = Field(default_factory=dict)  # §8.1: the host implements no namespace, so it validates none

    @field_validator("name")
    @classmethod
    def _usable(cls, name: str) -> str:
        if not re.fullmatch(r"(?!.*(--|\.\.))[a-z0-9]([a-z0-9.-]{0,62}[a-z0-9])?", name):
            raise ValueError(
                "should be 1 to 64 of a-z, 0-9, '-' and '.', start and end with a letter or digit, "
                "and have no '--' or '..'"
            )
        return name


def read_plugin(manifest: Manifest, report: Report) -> Plugin:
    problem = schema_problem(manifest.data, "plugin")
    if problem:
        raise Rejected(problem, format=manifest.format, path=manifest.file)
    package = parse_manifest(Package, manifest)
    report_unknown(package, manifest.file, report)
    if not isinstance(package.extensions, dict):
        report(Diagnostic("warning", "`extensions` is ignored. It should be an object.", manifest.file))
    skills = read_skills(manifest.root, "skills", report, strict=True)
    servers, declared = read_servers(manifest.root, report)
    return Plugin(
        package.name,
        manifest.format,
        name=package.name,
        version=package.version or None,
        description=package.description,
        servers=tuple(servers),
        skills=tuple(skills),
        several_servers=declared > 1,
    )
