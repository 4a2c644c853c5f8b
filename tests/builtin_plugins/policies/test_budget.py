import pytest

from agenthost.hookspecs import Conversation, Incomplete
from agenthost.host.testing.model import chunk, sse
from support.project import plain_server
from support.spending import counted, provider, result_of

HELPER = {"helper": {"description": "Helps."}}
HELP = {"agent": "helper", "prompt": "Help."}


def test_money_stops_a_run_before_its_next_call_and_the_conversation_goes_on(project, model):
    tables = {"providers": {"scripted": provider(model, input=1, output=1)}, "servers": {"plain": plain_server()}}
    project.configure(model, budget={"usd": 0.5}, **tables)
    for name in ("first", "second"):
        model.send(counted(f"Writing {name}.", [("plain__write", {"path": name})], tokens=(300_000, 0)))
    result = result_of(project, "go", "--yes", code=3)
    assert (result["status"], result["cost_usd"], result["text"]) == ("incomplete", 0.6, "Writing second.")
    assert "budget of $0.50, having spent $0.60" in result["error"]
    assert (project.dir / "first").exists() and not (project.dir / "second").exists()
    model.say("Done.")
    assert project.run("run", "--continue", "go on").stdout.strip() == "Done."


def test_an_answer_that_passes_the_budget_is_still_given(project, model):
    project.configure(model.say("Hi."), budget={"tokens": 5})
    assert project.run("run", "go", code=3).stdout.strip() == "Hi."


def test_a_sub_agent_spends_its_parents_budget(project, model):
    project.configure(model, budget={"tokens": 30}, agents=HELPER)
    model.call("agents__run", HELP).call("none").call("other").say("Never asked.")
    result = result_of(project, "go", code=3)
    assert "30 tokens, having used 36" in result["error"] and len(model.requests) == 3


def test_sub_agents_that_work_at_once_pass_the_budget_by_one_request_in_all(project, model):
    project.configure(model, budget={"tokens": 30}, agents=HELPER)
    model.calls(*[("agents__run", HELP | {"prompt": f"Help with {part}."}) for part in "abcd"])
    for _ in range(4):
        model.say("Helped.")
    assert "30 tokens, having used 36" in result_of(project, "go", code=3)["error"]
    assert len(model.requests) == 3


@pytest.mark.parametrize("limit", [{"tokens": 2500}, {"usd": 0.0025}])
def test_an_endpoint_with_no_counts_does_not_escape(project, model, limit):
    project.configure(model, budget=limit, providers={"scripted": provider(model, input=1, output=1)})
    for number in range(9):
        model.send(counted(calls=[(f"none{number}", {})], tokens=None))
    assert "estimate" in project.run("run", "word " * 800, code=3).stderr
    assert len(model.requests) == 3


def test_replies_that_break_off_count(project, model):
    def break_off(exchange):
        exchange.begin()
        exchange.wfile.write(sse(chunk({"content": "word " * 800})))

    project.configure(model, budget={"tokens": 1500}, extensions={"retry": {"first_delay": 0}})
    model.then(break_off).then(break_off).say("Never asked.")
    assert "budget" in project.run("run", "go", code=3).stderr
    assert len(model.requests) == 2


def test_a_summary_is_paid_for_and_counts(project, model):
    priced = {"scripted": provider(model, input=1, output=0)}
    project.configure(model, agent={"context_tokens": 4000}, budget={"usd": 0.5}, providers=priced)
    model.say("word " * 1600).send(counted("A summary.", tokens=(600_000, 3))).say("Never asked.")
    project.run("run", "first")
    assert result_of(project, "--continue", "word " * 1600, code=3)["cost_usd"] == 0.6
    assert len(model.requests) == 2 and project.json("history")[0]["cost_usd"] == 0.60001


def test_a_budget_stops_a_summary_between_its_parts_and_the_next_run_goes_on_with_it(project, model):
    def answer(exchange):
        is_summary = "<transcript>" in exchange.body["messages"][-1]["content"]
        exchange.reply(counted("A summary.", tokens=(2000, 3)) if is_summary else counted("Done.", tokens=(10, 1)))

    project.configure(model.say("word " * 6000))
    project.run("run", "first")
    project.configure(model, agent={"context_tokens": 4000}, budget={"tokens": 1000})
    model.steps.extend([answer] * 10)
    for requests in range(2, 10):
        done = project.run("run", "--continue", "go on", code=None)
        if done.returncode != 3:
            break
        assert len(model.requests) == requests
    assert done.stdout.strip() == "Done." and requests > 3


@pytest.mark.anyio
async def test_a_reload_brings_a_budget_to_a_model_that_is_open(project, model):
    project.configure(model.say("One.").say("Two."))
    async with project.open() as host:
        await host.run("go")
        project.configure(model, budget={"tokens": 5})
        await host.reload()
        with pytest.raises(Incomplete, match="budget of 5 tokens"):
            await host.run("go")


def test_attempts_at_a_schema_share_one_budget(project, model):
    project.configure(model.say("no").say("no").say("{}"), budget={"tokens": 20})
    assert "budget" in project.run("run", "go", "--schema", project.write("s.json", {}), code=3).stderr
    assert len(model.requests) == 2


@pytest.mark.anyio
@pytest.mark.parametrize("hanging", ["request", "call", "sub-agent"])
async def test_seconds_end_whatever_hangs(project, model, hanging):
    project.configure(model, budget={"seconds": 1.5}, agents=HELPER, servers={"plain": plain_server(start="eager")})
    if hanging == "call":
        model.call("plain__sleep", {"seconds": 100})
    else:
        if hanging == "sub-agent":
            model.call("agents__run", HELP)
        model.then(lambda _: model.closing.wait())
    conversation = Conversation()
    async with project.open() as host:
        with pytest.raises(Incomplete, match=r"budget of 1\.5 s"):
            await host.run("go", conversation)
        project.configure(model)
        await host.reload()
        model.steps.clear()
        model.say("Done.")
        assert (await host.run("go on", conversation)).text == "Done."


@pytest.mark.parametrize(
    "tables",
    [
        {"agent": {"model": "other/x"}},
        {"agent": {"fallback": ["other/x"]}},
        {"agents": {"helper": {"description": "Helps.", "model": "other/x"}}},
        {"agent": {"aliases": {"small": "other/x"}}, "agents": {"helper": {"description": "Helps.", "model": "small"}}},
    ],
)
def test_money_needs_every_models_price_before_the_first_request(project, model, tables):
    providers = {"scripted": provider(model, input=1, output=1), "other": provider(model)}
    project.configure(model, budget={"usd": 1}, providers=providers, **tables)
    assert "the price of other/x is unknown" in project.run("run", "go", code=2).stderr
    assert "the price of other/x is unknown" in project.run("check", code=1).stderr
    assert not model.requests and project.json("history") == []


@pytest.mark.parametrize("budget", [{"usd": 0}, {"seconds": float("nan")}, {"tokens": "many"}, {"dollars": 1}])
def test_a_wrong_budget_is_refused(project, model, budget):
    project.configure(model, budget=budget)
    assert f"budget.{next(iter(budget))}" in project.run("run", "go", code=2).stderr
