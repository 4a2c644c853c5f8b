import re
import tomllib

import pytest

from support.formats import Bench, reply
from support.project import REPOSITORY

PAGE = (REPOSITORY / "docs" / "reference" / "providers.md").read_text(encoding="utf-8")


@pytest.mark.anyio
@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.S), ids=lambda text: text[-20:])
async def test_each_example_runs(project, model, example, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "k-0123456789")
    tables = tomllib.loads(example)
    [(name, table)] = tables.get("providers", {"scripted": {"type": "openai"}}).items()
    project.configure(model, **tables | {"providers": {name: table | {"base_url": model.url}}})
    model.send(reply(table.get("type", name), "Hello."))
    assert (await Bench().run(project)).text == "Hello."
    assert model.requests[0].items() >= table.get("options", {}).items()
