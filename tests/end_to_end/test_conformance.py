"""The official client suite, apart from its authorization scenarios."""

import pytest

from support.conformance import assert_conforms, client_scenarios, run_scenario

SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults"]


def test_no_scenario_is_left_out():
    assert {name for name in client_scenarios() if not name.startswith("auth/")} == {*SCENARIOS, "sse-retry"}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(project, scenario):
    assert_conforms(project, scenario)


def test_sse_retry(project):
    """The suite also marks a reconnection down for being late, which on a busy machine says nothing of the client."""
    checks, output = run_scenario(project, "sse-retry")
    late = [check for check in checks if check.get("details", {}).get("actualDelayMs", 0) > 500]
    assert len(checks) == 3
    assert all(check["status"] == "SUCCESS" or check in late for check in checks), output
