from support.project import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def test_the_notes_package_follows_its_skill_and_remembers_across_runs(project, model):
    notes = EXAMPLES / "notes"
    project.run("validate", notes, "--strict")
    project.configure(model, tools={"allow": ["notes__add"]})
    model.call("skills__load", {"name": "keep-notes"})
    model.call("skills__read", {"name": "keep-notes", "path": "references/style.md"})
    model.call("notes__add", {"text": "The release is on 2027-03-01."}).say("Noted.")
    project.run("run", "Remember the release date.", "--plugin", notes)
    instructions, style, saved = model.results()
    assert ("notes__find" in instructions, "One fact" in style, saved) == (True, True, "Saved.")
    found = project.run("call", "notes__find", '{"text": "RELEASE"}', "--plugin", notes)
    assert found.stdout.strip() == "The release is on 2027-03-01."


def test_the_reading_time_plugin_takes_its_config(project):
    plugin = EXAMPLES / "reading-time"
    project.run("validate", plugin, "--strict")
    project.configure(plugins={"reading-time": {"config": {"wordsPerMinute": 60}}})
    done = project.run("call", "reading-time__estimate", '{"text": "one two three"}', "--plugin", plugin)
    assert done.stdout.strip() == "3 words, about 3 seconds"
