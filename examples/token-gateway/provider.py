"""A command provider: gets a fresh token, sends the request on, and relays the event stream."""

import json
import shlex
import subprocess
import sys
import urllib.error
import urllib.request


def main() -> None:
    given = json.load(sys.stdin.buffer)
    config = given["config"]

    # Its standard error is ours, so the person sees a login prompt or URL as it comes.
    login = subprocess.run(shlex.split(config["loginCommand"]), stdout=subprocess.PIPE, text=True)
    if login.returncode or len(login.stdout.split()) != 1:
        sys.exit("The login command gave no token. Check `loginCommand`.")

    headers = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(config["url"], json.dumps(given["request"]).encode(), headers)
    request.add_unredirected_header("Authorization", f"Bearer {login.stdout.strip()}")
    try:
        with urllib.request.urlopen(request) as response:
            for line in response:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
    except urllib.error.HTTPError as refusal:
        # A failed exit is final. An error event lets the host wait and try again, or send less.
        error = {"type": "error", "error": {"status": refusal.code, "message": refusal.read().decode(errors="replace")}}
        print(f"event: error\ndata: {json.dumps(error)}\n")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"{error}. Check `url` and `loginCommand`.")
