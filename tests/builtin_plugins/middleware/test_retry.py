import email.utils
import time

import anyio
import pytest

from agenthost.builtin_plugins.middleware import retry as retrying
from agenthost.hookspecs import ProviderFault, UsageFault
from support.formats import Bench, configure, refusal

pytestmark = pytest.mark.anyio


@pytest.fixture
def waits(monkeypatch):
    """The waits between attempts, which are not waited."""
    waits = []

    class Clock:
        def current_time():
            return 1 + sum(waits)

        async def sleep(seconds):
            waits.append(seconds)
            await anyio.sleep(0)

    monkeypatch.setattr(retrying, "anyio", Clock)
    return waits


async def test_the_waits_double_and_the_attempts_are_bounded(project, model, waits):
    project.configure(model)
    for status in (429, 500, 502, 503, 504, 529, 500):
        model.send(refusal("Busy"), status)
    with pytest.raises(ProviderFault, match=r"529: Busy\. Gave up after 6 attempts"):
        await (bench := Bench()).run(project)
    assert all(0.75 * most <= wait <= most for wait, most in zip(waits, (0.5, 1, 2, 4, 8), strict=True))
    assert "Attempt 2 of 6" in bench.discarded[0]
    assert len({it["peer"] for it in model.seen}) == 1


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": 7}, 7),
        ({"Retry-After": 7, "retry-after-ms": 6500}, 6.5),
        *(({"Retry-After": wrong}, 0) for wrong in ("soon", "nan", -1, "Wed, 21 Oct 2015 07:28:00 GMT")),
    ],
)
async def test_the_wait_that_the_provider_asks_for_is_kept(project, model, waits, headers, wait):
    configure(project, model.send(refusal("Slow down"), 429, headers).say("Done."), "openai")
    assert ((await Bench().run(project)).text, waits) == ("Done.", [wait])


@pytest.mark.parametrize("asked", [3600, "inf", email.utils.formatdate(time.time() + 86400, usegmt=True)], ids=range(3))
async def test_a_wait_past_the_bound_fails_at_once(project, model, waits, asked):
    configure(project, model.send(refusal("Slow down"), 429, {"Retry-After": asked}), "openai")
    with pytest.raises(ProviderFault, match=r"asks for a wait of .* after 1 attempt;"):
        await Bench().run(project)
    assert waits == []


async def test_the_waits_together_are_bounded(project, model, waits):
    configure(project, model, "openai", retry={"attempts": 99, "max_seconds": 25})
    for _ in range(9):
        model.send(refusal("Slow down"), 429, {"Retry-After": 10})
    with pytest.raises(ProviderFault, match="after 3 attempts"):
        await Bench().run(project)
    assert waits == [10, 10]


async def test_a_wrong_setting_is_named(project, model):
    configure(project, model, "openai", retry={"atempts": 2})
    with pytest.raises(UsageFault, match=r"extensions\.retry\.atempts.*attempts"):
        await Bench().run(project)


def test_a_pipe_gets_the_answer_once(project, model):
    configure(project, model, "openai")
    model.say("A false start", finish="error").say("The answer.")
    done = project.run("run", "Go.")
    assert (done.stdout, "Attempt 2 of 3" in done.stderr) == ("The answer.\n", True)
