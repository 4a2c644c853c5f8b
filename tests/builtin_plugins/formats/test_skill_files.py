import pytest

from agenthost.builtin_plugins.formats._common.skill_files import read_instructions, read_skill
from agenthost.hookspecs import Fault
from support.systems import make_pipe

CLEAN = "---\nname: demo\ndescription: Does it.\n---\nStep one.\n---\nStep two.\n"


def read(tmp_path, text, strict, folder="demo"):
    path = tmp_path / folder
    path.mkdir(exist_ok=True)
    (path / "SKILL.md").write_bytes(text.encode() if isinstance(text, str) else text)
    diagnostics = []
    return read_skill(path, diagnostics.append, strict=strict), diagnostics


def with_fields(lines):
    return CLEAN.replace("---\nStep one", f"{lines}\n---\nStep one")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("---\n", "--- \t\n", 2),
        CLEAN.replace("Does it.", ">-\n  Does\n  it."),
        with_fields("license: MIT\ncompatibility: git\nallowed-tools: Read\nmetadata:\n  version: 1.10\nother: [1]"),
    ],
)
def test_forms_of_one_skill(tmp_path, text):
    skill, diagnostics = read(tmp_path, text, strict=True)
    assert (skill.name, skill.description, diagnostics) == ("demo", "Does it.", [])
    assert read_instructions(skill).text == "Step one.\n---\nStep two."


@pytest.mark.parametrize("name", ["2048", "no", "a-1", "größe", "x" * 64])
def test_valid_names(tmp_path, name):
    assert read(tmp_path, CLEAN.replace("demo", name), True, name)[0].name == name


@pytest.mark.parametrize("name", ["Demo", "-a", "a-", "a--b", "a_b", "a.b", "x" * 65])
def test_invalid_names(tmp_path, name):
    skill, (diagnostic,) = read(tmp_path, CLEAN.replace("demo", name), True, name)
    assert skill is None
    assert "`name`" in diagnostic.message


@pytest.mark.parametrize(
    ("text", "cause", "name", "description"),
    [
        (CLEAN.replace("demo", "other"), "the folder is `demo`", "other", "Does it."),
        (CLEAN.replace("name: demo\n", ""), "`name` is missing", "demo", "Does it."),
        (CLEAN.replace("Does it.", ""), "`description` is missing", "demo", "Step one."),
        (CLEAN.replace("Does it.", "[a]"), "`description` should be text", "demo", "Step one."),
        (CLEAN.replace("Does it.", "x" * 1025), "1025 characters", "demo", "x" * 1024),
        (CLEAN.replace("Does it.", 'Use when: "a"'), r'description: "Use when: \"a\""', "demo", 'Use when: "a"'),
        (CLEAN.replace("Does it.", "'It's\n  so'"), "on line 3", "demo", "It's so"),
        ("# A title\nText", "no front matter", "demo", "A title"),
        ("\n" + CLEAN, "no front matter", "demo", "Does it."),
        ("---\ndescription: Does it.\n", "no front matter", "demo", "Does it."),
        ("---\n- a\n---\nText", "not a mapping", "demo", "Text"),
        (with_fields("compatibility: " + "x" * 501), "501 characters", "demo", "Does it."),
        (with_fields("metadata:\n  a: [b]"), "`metadata`", "demo", "Does it."),
        (with_fields("allowed-tools: [Read]"), "`allowed-tools`", "demo", "Does it."),
    ],
)
def test_a_broken_rule_skips_a_strict_skill_and_only_reports_another(tmp_path, text, cause, name, description):
    skill, (diagnostic,) = read(tmp_path, text, strict=True)
    assert (skill, diagnostic.broken) == (None, True)
    assert cause in diagnostic.message
    skill, (diagnostic,) = read(tmp_path, text, strict=False)
    assert (skill.name, skill.description, diagnostic.broken) == (name, description, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(CLEAN + "x" * (1 << 20), "larger than 1 MiB", id="large"),
        pytest.param(with_fields("a: " + "x" * (64 << 10)), "longer than 65536", id="long front matter"),
        pytest.param(with_fields("a: " + "[" * 32 + "]" * 32), "nested more than 32", id="deep"),
        pytest.param(with_fields("a:\n" + "- " * 30_000), "nested more than 32", id="deep block"),
        pytest.param(CLEAN.encode("utf-16"), "not UTF-8", id="utf-16"),
    ],
)
def test_limits(tmp_path, text, cause):
    skill, (diagnostic,) = read(tmp_path, text, strict=False)
    assert skill is None
    assert cause in diagnostic.message


def test_aliases_are_never_multiplied(tmp_path):
    levels = ["a0: &a0 [x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))]
    skill, (diagnostic,) = read(tmp_path, with_fields("\n".join([*levels, "metadata: {a: *a29}"])), strict=False)
    assert (skill.name, diagnostic.message) == ("demo", "`metadata` should map each key to text.")


def test_a_tag_builds_nothing(tmp_path):
    mark = tmp_path / "mark"
    skill, _ = read(tmp_path, with_fields(f"a: !!python/object/apply:os.mkdir ['{mark}']"), strict=False)
    assert (skill.name, mark.exists()) == ("demo", False)


def test_a_description_is_one_harmless_line(tmp_path):
    skill, _ = read(tmp_path, CLEAN.replace("Does it.", r'"a\n- b: \e[2J"'), strict=True)
    assert skill.description == r"a - b: \x1b[2J"


@pytest.mark.parametrize(("make", "cause"), [(make_pipe, "regular"), (lambda it: it.symlink_to("../x"), "outside")])
def test_a_file_that_was_replaced_is_checked_again(tmp_path, make, cause):
    skill, _ = read(tmp_path, CLEAN, strict=True)
    (skill.path / "SKILL.md").rename(tmp_path / "x")
    make(skill.path / "SKILL.md")
    with pytest.raises(Fault, match=cause):
        read_instructions(skill)
    assert read_skill(skill.path, [].append) is None


def test_a_description_that_a_comment_cuts_short_is_reported(tmp_path):
    (tmp_path / "post").mkdir()
    (tmp_path / "post/SKILL.md").write_text("---\nname: post\ndescription: Posts to #general daily\n---\nGo.")
    reports = []
    assert read_skill(tmp_path / "post", reports.append).description == "Posts to"
    assert ["#general daily" in report.message for report in reports] == [True]
