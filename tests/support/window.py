"""A command on a real pseudo-terminal, seen through a terminal emulator as a person would see it."""

import sys
import time

import pexpect
import pyte

from support.project import SUPPORT

PROMPT = "\u276f"


def talkative_server(*args, **settings):
    return {
        "command": sys.executable,
        "args": ["-S", str(SUPPORT / "talkative_server.py"), *map(str, args)],
        **settings,
    }


class Window:
    def __init__(self, child):
        self.child, self.raw = child, ""
        child.delaybeforesend = None
        rows, columns = child.getwinsize()
        self._screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.Stream(self._screen)

    @property
    def lines(self):
        """The scrollback, then the screen."""
        columns = range(self._screen.columns)
        above = ("".join(line[x].data for x in columns) for line in self._screen.history.top)
        return "\n".join(line.rstrip() for line in (*above, *self._screen.display)).rstrip().split("\n")

    @property
    def text(self):
        return "\n".join(self.lines)

    def _read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def until(self, condition):
        end = time.monotonic() + 60
        while not condition():
            assert self._read() and time.monotonic() < end, self.text

    def see(self, text):
        self.until(lambda: text in self.text)

    def ready(self):
        self.until(lambda: self.lines[-1] == PROMPT)

    def press(self, keys):
        self.child.send(keys)

    def send(self, line):
        """Type a line at the chat's prompt, and wait until it is taken."""
        self.ready()
        prompts = self.text.count(PROMPT)
        self.press(f"{line}\r")
        self.until(lambda: self.lines[-1] != PROMPT or self.text.count(PROMPT) > prompts)
        return prompts

    def enter(self, line):
        """Send a line, and return all that the chat printed for it."""
        prompts = self.send(line)
        self.until(lambda: self.text.count(PROMPT) > prompts and self.lines[-1] == PROMPT)
        return self.text.split(PROMPT)[-2].partition("\n")[2].strip()

    def exit_code(self):
        end = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < end, self.text
        return self.child.wait()
