"""A user's option, as Claude Code's `userConfig` and a bundle's `user_config` both declare it."""

from typing import Any

from agenthost.builtin_plugins.formats._common.components import as_text
from agenthost.builtin_plugins.formats._common.shapes import Shape
from agenthost.hookspecs import ConfigField


class Option(Shape):
    type: str = "string"
    title: str = ""
    description: str = ""
    sensitive: bool = False
    required: bool = False
    multiple: bool = False  # its value is then text that may hold a JSON array
    default: Any = None

    def as_field(self, key: str) -> ConfigField:
        is_typed = self.type in ("number", "boolean") and not self.multiple
        kind: Any = "password" if self.sensitive else self.type if is_typed else "string"
        has_default = self.default is not None and not (is_typed and self.default == "")
        default = as_text(self.default) if has_default else None
        return ConfigField(key, self.title, kind, default, self.required, self.description)
