"""One user's message from several pieces."""

from collections.abc import Sequence

from agenthost.hookspecs import Invocation, Media, Message, Part, Text


def user_message(pieces: Sequence[Part]) -> Message:
    """The texts become one, so that they stay apart however a provider joins a message's parts."""
    typed = [piece for piece in pieces if isinstance(piece, Invocation)]
    texts = [piece.text for piece in pieces if isinstance(piece, Text) and not isinstance(piece, Invocation)]
    text = "\n\n".join(filter(str.strip, texts))
    media = [piece for piece in pieces if isinstance(piece, Media)]
    return Message("user", (*typed, Text(text), *media) if text else (*typed, *media))
