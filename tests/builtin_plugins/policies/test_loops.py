import pytest

from support.project import plain_server

A, B = (("s__write", {"path": "out.txt", "text": text}) for text in "ab")
READ = ("s__echo", {"text": "pending"})


def script(project, model, calls, **tables):
    project.configure(model, servers={"s": plain_server()}, tools={"allow": ["*"]}, **tables)
    for call in calls:
        model.call(*call)
    model.say("Done.")


@pytest.mark.parametrize("cycle", [[A], [A, B], [READ, A]], ids=["one write", "two writes", "a read and a write"])
def test_the_model_is_told_and_then_stopped(project, model, cycle):
    script(project, model, cycle * 5)
    assert "called `s__write` 5 times" in project.run("run", "Go.", code=3).stderr
    told = ["repeating yourself" in result for result in model.results()]
    assert len(model.requests) == 5 * len(cycle) and told.index(True) == 3 * len(cycle) - 1
    assert project.run("run", "--continue", "Stop that.").stdout == "Done.\n"


def test_a_call_that_never_runs_is_stopped_too(project, model):
    script(project, model, [("nothing", {})] * 4, extensions={"loops": {"max_repeats": 4}})
    assert "called `nothing` 4 times" in project.run("run", "Go.", code=3).stderr


def test_polling_and_progress_go_on(project, model):
    progress = [call for page in range(6) for call in (A, ("s__echo", {"text": str(page)}))]
    script(project, model, [READ] * 8 + progress)
    assert project.run("run", "Go.").stdout == "Done.\n"
    assert "repeating yourself" not in str(model.results())
