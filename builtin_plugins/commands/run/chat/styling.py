"""Foreign text, made safe for rich to show."""

from rich.text import Text

from agenthost.host import printable


def styled(*pieces: str | tuple[str, str]) -> Text:
    """Each piece is text, or text and a style. None of it is read as markup or reaches the terminal as a code."""
    pairs = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def unwrapped(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text
