import pytest

from support.plugins import said, with_host, write_package

HOME_ROOTS = (".ds-creator/plugins", ".openaf-mini-a/plugins", ".agents/plugins")


def states(project, **options):
    return with_host(project, lambda host: {name: it.enabled for name, it in host.plugins.items()}, **options)


@pytest.mark.parametrize("root", HOME_ROOTS)
def test_other_hosts_plugins_are_listed_but_off_until_enabled(project, root):
    write_package(project, f"../home/{root}/demo", skills=["one"])
    assert states(project) == {"demo": False}
    assert with_host(project, lambda host: host.skills) == {}
    project.configure(plugins={"demo": {}})
    assert states(project) == {"demo": True}
    project.configure(discovery={"roots": []})
    assert states(project) == {}


def test_every_plugin_directly_under_a_root_is_on(project):
    for folder in ("a", "b", ".hidden", "node_modules", "a/inner"):
        write_package(project, f"plugins/{folder}")
    project.write("plugins/README.md", "")
    project.configure(discovery={"roots": ["plugins"]}, plugins={"b": {"enabled": False}})
    assert states(project) == {"a": True, "b": False}
    assert with_host(project, said) == ""


def test_the_command_line_turns_more_on(project):
    write_package(project, "../home/.agents/plugins/a")
    one = write_package(project, "b")
    assert states(project, plugins=(one,), plugin_roots=(project.home / ".agents/plugins",)) == {"a": True, "b": True}


def test_a_broken_plugin_or_root_costs_only_itself(project):
    write_package(project, "plugins/good")
    project.write("plugins/bad/plugin.json", "{")
    project.configure(discovery={"roots": ["absent", "plugins"]})
    assert states(project) == {"good": True}
    warnings = project.run("tools").stderr
    assert f"{project.dir / 'plugins/bad/plugin.json'}: not valid JSON" in warnings
    assert f"{project.dir / 'absent'}: no plugins were read" in warnings


def test_an_origin_is_relative_inside_the_project_and_follows_links(project):
    write_package(project, "plugins/inside")
    outside = write_package(project, "../home/outside").resolve()
    (project.dir / "plugins/link").symlink_to(outside)
    project.configure(discovery={"roots": ["plugins"]})
    found = with_host(project, lambda host: [(it.candidate.path, it.candidate.origin) for it in host.plugins.values()])
    assert found == [(project.dir / "plugins/inside", "dir:plugins/inside"), (outside, f"dir:{outside.as_posix()}")]


def test_allow_paths_holds_against_links_and_the_command_line(project):
    write_package(project, "plugins/inside", skills=["one"])
    outside = write_package(project, "../home/outside", skills=["two"]).resolve()
    (project.dir / "plugins/link").symlink_to(outside)
    (project.dir / "plugins/inside/skills/two").symlink_to(outside / "skills/two")
    project.configure(discovery={"roots": ["plugins"], "allow_paths": ["."]})
    assert states(project) == states(project, plugins=(outside,)) == {"inside": True}
    assert with_host(project, lambda host: list(host.skills)) == ["one"]
    assert "allow_paths" in with_host(project, said)
