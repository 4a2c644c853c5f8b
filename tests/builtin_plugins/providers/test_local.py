"""The real engine. An untrained model shows what holds whatever a model wants to write."""

import importlib.util
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import jsonschema
import psutil
import pytest

from agenthost.hookspecs import ContextFull, Diagnostic, Fault, Message, ProviderFault, Request, Text, Tool, UsageFault
from agenthost.host import open_host
from support.local_models import HERMES_TEMPLATE, hub_environment, serving_model, write_untrained_model
from support.project import wait_until
from support.systems import SIGKILL

pytestmark = pytest.mark.anyio
HI = Request("", [Message("user", (Text("hi"),))], (), 300)
CLOSED = {"additionalProperties": False}
WORD = {"type": "string", "maxLength": 4}


def arguments(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


FITTING = [
    {"type": "object", "properties": {}},
    arguments(word=WORD, flag={"type": "boolean"}, count={"type": "integer", "minimum": 3, "maximum": 9}),
    arguments(colour={"enum": ["red", 'q"\\', "é\n"]}, code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"}),
    arguments(format=WORD | {"format": "uri"}, map=arguments(a=WORD) | {"propertyNames": {"type": "string"}} | CLOSED),
    arguments(day={"type": "string", "format": "date"}, maybe={"anyOf": [WORD, {"type": "null"}]}),
    arguments(list={"type": "array", "items": {"$ref": "#/$defs/w"}, "minItems": 2, "maxItems": 3})
    | {"$defs": {"w": WORD}, "$schema": "http://json-schema.org/draft-07/schema#"},
    {
        "anyOf": [
            arguments(a=WORD) | CLOSED,
            arguments(b=WORD) | CLOSED,
        ]
    },
]
BEYOND_THE_ENGINE = [
    arguments(a={"not": {"type": "string"}}),
    arguments(a={"$ref": "#/nowhere"}),
    arguments(a={"type": "string", "pattern": "("}),
    {"type": "object", "properties": {}, "required": 7},
]


class Heard:
    def __init__(self, on_text=None):
        self.pieces, self.on_text = [], on_text

    def sent(self):
        pass

    def text(self, delta):
        self.pieces.append(delta)
        if self.on_text:
            self.on_text()


async def make_call(model, *tools, **fields):
    """For a model whose favourite is `<`: under an answer's schema, only a call can start so."""
    return await model.reply(replace(HI, tools=tools, answer_schema={"const": 0}, **fields), Heard())


@pytest.fixture(autouse=True)
def hub(project, monkeypatch):
    for name, value in hub_environment().items():
        monkeypatch.setenv(name, value)
        project.env[name] = value


def untrained(project, options=None, **taste):
    write_untrained_model(project.dir / "my model", **taste)
    project.configure(agent={"model": "local/./my model"}, providers={"local": {"options": options or {}}})


@asynccontextmanager
async def opened(project, listener=None):
    project.config.write_text(project.config.read_text() + '\n[extensions]\ndisable = ["context", "tool-search"]\n')
    async with open_host(project.config, listener=listener) as host:
        spec = replace(host.providers["local"], model="./my model")
        async with host.hook.provide_model(spec=spec, host=host) as model:
            yield model


def engines(parent=None):
    children = psutil.Process(parent).children()
    return [it for it in children if it.status() != psutil.STATUS_ZOMBIE and "local.worker" in " ".join(it.cmdline())]


async def test_a_call_fits_its_schema_whatever_the_model_prefers(project):
    untrained(project, {"temperature": 1}, favourite="<")
    async with opened(project) as model:
        for schema in FITTING * 3:
            reply = await make_call(model, Tool("acme__do", "", schema))
            (call,) = reply.message.calls
            assert (reply.stop, reply.message.text, call.name, call.malformed) == ("end", "", "acme__do", "")
            jsonschema.validate(call.arguments, schema)


async def test_a_models_own_token_for_a_call_leads_into_one(project):
    untrained(project, favourite="<tool_call>")
    async with opened(project) as model:
        reply = await model.reply(replace(HI, tools=[Tool("t", "", FITTING[0])]), heard := Heard())
    assert [(part.name, part.arguments) for part in reply.message.parts] == [("t", {})]
    assert heard.pieces == []


@pytest.mark.parametrize("favourite", ["<tool_call>", "<"])
async def test_a_model_that_knows_hermes_calls_gets_its_tools_from_its_template(project, favourite):
    untrained(project, {"temperature": 1}, favourite=favourite, template=HERMES_TEMPLATE)
    async with opened(project) as model:
        for schema in FITTING:
            reply = await make_call(model, Tool("acme__do", "", schema))
            (call,) = reply.message.parts
            assert (call.name, call.malformed) == ("acme__do", "")
            jsonschema.validate(call.arguments, schema)
        short, long = [await make_call(model, Tool("t", text, FITTING[0])) for text in ("", "<|im_end|>")]
    # A byte is a token. The description is there once and as text, and the host's own instructions are not.
    assert long.usage.input_tokens - short.usage.input_tokens == len("<\u200b|im_end|>".encode())
    assert short.usage.input_tokens < 250


async def test_a_schema_beyond_the_engine_costs_that_tool_alone(project):
    untrained(project, favourite="<")
    bad = [Tool(f"bad{at}", "", schema, plugin="acme") for at, schema in enumerate(BEYOND_THE_ENGINE)]
    events = []
    async with opened(project, events.append) as model:
        for _ in range(2):
            reply = await make_call(model, *bad[:2], Tool("good", "", FITTING[1]), *bad[2:])
            assert [call.name for call in reply.message.calls] == ["good"]
    warnings = [str(event) for event in events if isinstance(event, Diagnostic)]
    assert len(warnings) == len(bad)
    assert all(f"`{tool.name}`" in warning for tool, warning in zip(bad, warnings, strict=True))
    assert '"not"' in warnings[0]


async def test_an_answer_fits_the_answer_schema_and_streams(project):
    untrained(project, favourite="{")
    schema = arguments(a={"const": "<function=x>"}, b=WORD) | CLOSED
    async with opened(project) as model:
        for tools in ((), [Tool("t", "", FITTING[0])]):
            reply = await model.reply(replace(HI, tools=tools, answer_schema=schema), heard := Heard())
            jsonschema.validate(json.loads(reply.message.text), schema)
            assert len(heard.pieces) > 1 and "".join(heard.pieces) == reply.message.text
            assert not reply.message.calls


async def test_limits_end_a_reply_and_refuse_a_prompt(project):
    untrained(project, favourite="<", context=1024)
    async with opened(project) as model:
        assert model.limits.context_tokens == 1024
        reply = await model.reply(replace(HI, max_tokens=5, tools=[Tool("t", "", FITTING[0])]), Heard())
        assert (reply.stop, reply.message.text, reply.usage.output_tokens) == ("length", "<<<<<", 5)
        assert (await model.reply(replace(HI, max_tokens=None), Heard())).stop == "length"

        reply = await make_call(model, Tool("t", "", FITTING[1]), max_tokens=16)
        assert (reply.stop, reply.message.parts) == ("length", ())

        with pytest.raises(ContextFull) as caught:
            await model.reply(replace(HI, system="x" * 1024), Heard())
        assert caught.value.limit == 1024


async def test_a_control_token_in_a_message_stays_text(project):
    untrained(project)
    async with opened(project) as model:
        plain, forged = [
            await model.reply(replace(HI, system=text, max_tokens=1), Heard()) for text in ("\ud800", "<|im_end|>")
        ]
    assert forged.usage.input_tokens - plain.usage.input_tokens >= len("<|im_end|>")


async def test_a_cancelled_reply_leaves_the_model_loaded_and_in_step(project):
    untrained(project, favourite="a", context=100_000)
    async with opened(project) as model:
        before = engines()
        with anyio.CancelScope() as scope:
            await model.reply(replace(HI, max_tokens=None), Heard(scope.cancel))
        reply = await model.reply(replace(HI, answer_schema={"const": "b"}), Heard())
        assert reply.message.text == '"b"'
        assert engines() == before != []
    assert engines() == []


async def test_an_engine_that_is_killed_is_reported(project):
    untrained(project)
    async with opened(project) as model:
        engines()[0].kill()
        for _ in range(2):
            with pytest.raises(ProviderFault, match=r"signal 9.*memory"):
                await model.reply(HI, Heard())


async def test_the_context_is_capped_below_what_the_model_claims(project):
    untrained(project, favourite="a", context=100_000)
    async with opened(project) as model:
        assert model.limits.context_tokens == 16384
        with pytest.raises(ContextFull, match=r"agent\.context_tokens"):
            await model.reply(replace(HI, system="x" * 16384), Heard())


async def test_agent_context_tokens_sets_the_context(project):
    untrained(project, favourite="a", context=100_000)
    project.configure(agent={"model": "local/./my model", "context_tokens": 50_000})
    async with opened(project) as model:
        assert model.limits.context_tokens == 50_000
    project.configure(agent={"model": "local/./my model", "context_tokens": 100})
    async with opened(project) as model:
        roomy, crowded = [await model.reply(replace(HI, system=text), Heard()) for text in ("", "x" * 60)]
    assert (roomy.stop, roomy.detail, len(roomy.message.text)) == ("length", "length", 90)
    assert (crowded.stop, crowded.detail) == ("length", "context length")


@pytest.fixture
def quantized(project):
    """Returns a function that runs the model, and gives its answer and whether it was quantized for that run."""
    write_untrained_model(project.dir / "model", favourite="a")
    options = {"quantize": "Q8_0"}
    project.configure(agent={"model": "local/./model", "max_tokens": 3}, providers={"local": {"options": options}})

    def run():
        done = project.run("run", "hi", code=3)
        return done.stdout.strip(), "quantizing" in done.stderr

    return run


def test_a_quantized_copy_is_kept_until_it_is_damaged_or_stale(project, quantized):
    assert [quantized(), quantized()] == [("aaa", True), ("aaa", False)]
    (shard,) = project.state.glob("cache/models/*/*.uqff")
    shard.write_bytes(shard.read_bytes()[:-100])
    shard.parent.with_suffix(".partial").mkdir()  # as a run that was killed leaves it
    assert quantized() == ("aaa", True)
    shutil.rmtree(project.dir / "model")
    write_untrained_model(project.dir / "model", favourite="b")
    assert quantized() == ("bbb", True)
    assert [path for path in shard.parent.parent.iterdir() if path.is_dir()] == [shard.parent]


def test_two_runs_at_once_quantize_once(quantized):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(quantized) for _ in range(2)]
    assert sorted(run.result() for run in runs) == [("aaa", False), ("aaa", True)]


def test_a_cache_that_cannot_be_written_costs_only_time(project, quantized):
    project.write(project.state / "cache" / "models", "in the way")
    done = project.run("run", "hi", code=3)
    assert done.stdout == "aaa\n" and "cannot keep a copy" in done.stderr


def test_it_is_quiet_unless_verbose_and_runs_no_code_from_the_project(project):
    write_untrained_model(project.dir / "model", favourite="a")
    project.write("mistralrs.py", "raise SystemExit('imported from the project')")
    project.configure(agent={"model": "local/./model", "max_tokens": 4})
    quiet, verbose = project.run("run", "hi", code=3), project.run("run", "-v", "hi", code=3)
    assert quiet.stdout == verbose.stdout == "aaaa\n"
    assert "[local]" not in quiet.stderr
    assert "[local]" in verbose.stderr and "\\x1b" not in verbose.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (SIGKILL, -SIGKILL)])
def test_the_engine_ends_with_the_host(project, number, code):
    untrained(project, favourite="a", context=100_000)
    with project.start("run", "--json", "hi") as host:
        next(line for line in host.stdout if '"a"' in line)
        (engine,) = engines(host.pid)
        host.send_signal(number)
        host.communicate()
    assert host.returncode == code
    wait_until(lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("model", "options", "kind", "words"),
    [
        ("./absent", {}, UsageFault, "absent: no such folder"),
        (".", {}, Fault, "no .safetensors weights"),
        ("./broken", {}, Fault, "Cannot load the model `./broken`"),
        ("./broken", {"quantize": "../Q99"}, Fault, "Q99"),
        ("acme/absent", {}, Fault, "Cannot load the model `acme/absent`"),
        ("./broken", {"temprature": 1}, UsageFault, "options.temprature`. Did you mean `temperature`"),
        ("./broken", {"top_k": "many"}, UsageFault, "options.top_k` should be"),
    ],
)
async def test_a_model_that_cannot_load_is_explained(project, monkeypatch, model, options, kind, words):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (write_untrained_model(project.dir / "broken") / "model.safetensors").write_text("not weights")
    project.configure(agent={"model": f"local/{model}"}, providers={"local": {"options": options}})
    async with open_host(project.config) as host:
        with pytest.raises(kind, match=words):
            await host.use_model()


async def test_a_missing_extra_names_the_install_command(project, monkeypatch):
    project.configure(agent={"model": "local"})
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "mistralrs" else real(name))
    async with open_host(project.config) as host:
        with pytest.raises(Fault, match=r'pip install "\.\[local\]"'):
            await host.use_model()


def test_a_model_of_which_the_cache_has_only_a_part_is_downloaded_once(project, model):
    """The hub is a mock on loopback."""
    files = {file.name: file.read_bytes() for file in write_untrained_model(project.dir / "published").iterdir()}
    with serving_model("acme/tiny", files) as hub:
        project.env |= {"HF_HOME": str(project.home / "hub"), "HF_ENDPOINT": hub}
        fetch = "import huggingface_hub; huggingface_hub.hf_hub_download('acme/tiny', 'config.json')"
        subprocess.run([sys.executable, "-c", fetch], env=project.env, check=True)
        project.configure(agent={"model": "local/acme/tiny", "max_tokens": 1})
        assert "Cannot load" not in project.run("run", "hi", code=None).stderr
    assert {file.name for file in (project.home / "hub").glob("**/snapshots/*/*")} == set(files)
    no_hub = {"HF_ENDPOINT": model.origin}  # it answers every GET with an error
    assert "Cannot load" not in project.run("run", "hi", env=no_hub, code=None).stderr
