"""A command provider for Amazon Bedrock: check the AWS session, log in if it has expired, call ConverseStream."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from translate import Json, error_event, to_converse, to_events

try:
    import boto3
    import urllib3
    from botocore import exceptions
    from botocore.config import Config
except ImportError:
    sys.exit(f"boto3 is missing. Run `{sys.executable} -m pip install boto3`, or set the plugin's config `python`.")

# The host retries, and tells the person that it does.
CLIENT = Config(retries={"total_max_attempts": 1}, connect_timeout=10, read_timeout=300)
STALE = {"ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "SignatureDoesNotMatch"}
PASSING = {  # AWS's codes, which start in lower case inside a stream, and Anthropic's for the same
    "throttling": "rate_limit_error",
    "throttlingexception": "rate_limit_error",
    "modelnotreadyexception": "overloaded_error",
    "serviceunavailableexception": "overloaded_error",
    "modeltimeoutexception": "timeout_error",
    "internalserverexception": "api_error",
    "modelstreamerrorexception": "api_error",
}


def valid_session(config: Json) -> boto3.Session | None:
    try:
        session = boto3.Session(profile_name=config["profile"], region_name=config["region"])
        session.client("sts", config=CLIENT).get_caller_identity()
    except (exceptions.ProfileNotFound, exceptions.NoCredentialsError):
        return None
    except exceptions.ClientError as error:
        if error.response["Error"].get("Code") in STALE:
            return None
        raise
    return session


def log_in(config: Json) -> None:
    # Without --force, saml2aws does nothing while its own record of the expiry lies in the future.
    command = [
        "saml2aws",
        "login",
        "--force",
        f"--profile={config['profile']}",
        f"--idp-account={config['idpAccount']}",
    ]
    print(f"The AWS profile `{config['profile']}` has no valid session. Logging in with saml2aws.", file=sys.stderr)
    with ExitStack() as files:
        try:  # our standard input held the request, and our standard output is for events alone
            keys = files.enter_context(open("CONIN$" if os.name == "nt" else "/dev/tty", "rb"))
            screen = files.enter_context(open("CONOUT$" if os.name == "nt" else "/dev/tty", "wb"))
        except OSError:
            keys, screen = subprocess.DEVNULL, sys.stderr
            command.append("--skip-prompt")
        try:
            status = subprocess.run(command, stdin=keys, stdout=screen, stderr=screen).returncode
        except FileNotFoundError:
            sys.exit("saml2aws is not on PATH. Install it, and run `saml2aws configure`.")
    if status:
        sys.exit(f"saml2aws exited with status {status}. Try it at a terminal: {' '.join(command[:5])}")


def emit(event: Json) -> None:
    print(f"event: {event['type']}\ndata: {json.dumps(event)}\n", flush=True)


def answer(config: Json, request: Json) -> None:
    if not (session := valid_session(config)):
        log_in(config)
        if not (session := valid_session(config)):
            sys.exit(f"AWS still refuses the profile `{config['profile']}` after the login. Check `idpAccount`.")
    response = session.client("bedrock-runtime", config=CLIENT).converse_stream(**to_converse(request, config))
    for event in to_events(response["stream"], response["ResponseMetadata"].get("RequestId", ""), request["model"]):
        emit(event)


def main() -> None:
    """A failure that the host can act on, by waiting or by sending less, is an event. Any other is a failed exit."""
    given = json.load(sys.stdin.buffer)
    try:
        answer(given["config"], given["request"])
    except exceptions.ClientError as error:
        code, message = (error.response["Error"].get(key) or "" for key in ("Code", "Message"))
        if code.lower() == "validationexception":
            emit(error_event("invalid_request_error", message))
        elif code.lower() in PASSING or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            emit(error_event(PASSING.get(code.lower(), "api_error"), f"{code}: {message}"))
        else:
            sys.exit(f"AWS answered {code}: {message}")
    except exceptions.SSLError as error:
        sys.exit(f"{error}. If your network has a private CA, name its file in AWS_CA_BUNDLE.")
    except (exceptions.ConnectionError, exceptions.HTTPClientError, urllib3.exceptions.HTTPError) as error:
        emit(error_event("api_error", str(error)))
    except exceptions.BotoCoreError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
