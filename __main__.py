"""Starts the `agenthost` command. It imports nothing more until a signal can no longer cause a traceback."""

import os
import signal
import sys


def main() -> int:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(130))  # nothing has begun that would need cleaning up
    from agenthost.host.cli.main import main as run

    return run()


if __name__ == "__main__":
    sys.exit(main())
