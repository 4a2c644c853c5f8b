"""Turns a command's output into the text that a terminal would be left showing."""

import re

_MAX_MOVE = 200  # columns or rows, so that a few bytes cannot make a huge line
# A line break or a backspace; a control sequence, with its parameters and its letter; a title or a link; other codes.
_CONTROL = re.compile(
    r"(?P<character>[\r\n\b])|\x1b\[(?P<parameters>[0-?]*)[ -/]*(?P<letter>[@-~])"
    r"|\x1b\][^\a\x1b\n]*\a?|\x1b[ -/]*[0-~]|\a"
)


class _Screen:
    """Lines of characters, and a cursor."""

    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0

    def write(self, text: str) -> None:
        """Write text at the cursor, over what is there."""
        if text:
            line = self.lines[self._row]
            start = min(self._column, max(len(line), _MAX_MOVE))
            line += " " * (start - len(line))
            self._column = start + len(text)
            line[start : self._column] = text

    def control(self, code: str | None, number: int) -> None:
        """Act on a control character, or on a sequence's letter and its number, which is 0 if it has none."""
        line, steps = self.lines[self._row], number or 1
        if code in ("\r", "\n", "E", "F"):
            self._column = 0
        match code:
            case "\n" | "B" | "E":  # down
                if self._row + 1 == len(self.lines):
                    self.lines.append([])
                self._row = min(self._row + steps, len(self.lines) - 1)
            case "A" | "F":  # up
                self._row = max(self._row - steps, 0)
            case "C":  # right
                self._column += steps
            case "\b" | "D":  # left
                self._column = max(self._column - steps, 0)
            case "G":  # to a column
                self._column = steps - 1
            case "K" if number == 0:  # erase the rest of the line
                del line[self._column :]
            case "K" if number == 1:  # erase its start
                line[: self._column + 1] = " " * (self._column + 1)
            case "K":
                line.clear()
            case "J" if number == 0:  # erase all that follows. Clearing the screen is ignored, as scrollback keeps it
                del line[self._column :]
                del self.lines[self._row + 1 :]


def as_displayed(text: str) -> str:
    """Apply the codes that move the cursor and erase text, as progress bars use them, and drop all other codes."""
    if not re.search(r"[\r\b\x1b]", text):
        return text
    screen, done = _Screen(), 0
    for code in _CONTROL.finditer(text):
        screen.write(text[done : code.start()])
        parameters, done = code["parameters"] or "", code.end()
        number = min(int(parameters[:6]), _MAX_MOVE) if parameters.isdigit() else 0
        screen.control(code["character"] or code["letter"], number)
    screen.write(text[done:])
    return "\n".join(map("".join, screen.lines))
