"""The authorization scenarios of the official client suite."""

import pytest

from support.conformance import assert_conforms, client_scenarios
from support.oauth_server import BROWSER
from support.project import REPOSITORY, SUPPORT

SCENARIOS = [
    *("metadata-default", "metadata-var1", "metadata-var2", "metadata-var3", "resource-mismatch"),
    *("basic-cimd", "pre-registration", "client-credentials-jwt", "client-credentials-basic"),
    *("scope-from-www-authenticate", "scope-from-scopes-supported", "scope-omitted-when-undefined"),
    *("scope-step-up", "scope-retry-limit", "offline-access-scope", "offline-access-not-supported"),
    *("token-endpoint-auth-basic", "token-endpoint-auth-post", "token-endpoint-auth-none"),
    *("2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"),
]


def test_the_manual_names_each_scenario_that_is_left_out():
    left_out = {name for name in client_scenarios() if name.startswith("auth/") and name[5:] not in SCENARIOS}
    manual = (REPOSITORY / "docs/reference/oauth.md").read_text(encoding="utf-8")
    assert [name for name in left_out if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(project, scenario):
    project.env |= BROWSER
    assert_conforms(project, f"auth/{scenario}", client=SUPPORT / "conformance_oauth_client.py")
