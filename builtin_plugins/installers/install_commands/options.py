"""The options that `add` and `update` share."""

import click

yes_option = click.option("-y", "--yes", is_flag=True, help="Accept what is shown, without asking.")
no_deps_option = click.option("--no-deps", is_flag=True, help="Do not run npm for a plugin that has a package.json.")
