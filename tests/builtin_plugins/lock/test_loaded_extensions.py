import shutil

EXTENSION = "from agenthost.hookspecs import hookimpl\n\n@hookimpl\ndef observe(event): ...\n"


def test_locked_fails_on_another_set_of_extensions(project, model):
    project.configure(model)
    project.run("lock")
    project.install("spy", EXTENSION)
    assert "`spy` (spy-ext 1) is loaded, but is not pinned" in project.run("run", "--locked", "Hi", code=1).stderr
    project.run("lock")
    model.say("Hello.")
    assert "warning" not in project.run("run", "--locked", "Hi").stderr
    shutil.rmtree(project.dir / "site")
    project.configure(model, extensions={"disable": ["audit"]})
    error = project.run("check", "--locked", code=1).stderr
    assert "is pinned, but is not loaded" in error and "`audit` is pinned as on, but is off" in error
