"""Implements workspace__ask, by which the model asks the person a question."""

from contextlib import suppress

from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import ApprovalNeeded, Fault, Host, Question, Run, ToolCall, ToolResult

MAX_CHARACTERS = 4000
MAX_OPTIONS = 20
NOBODY = "Nobody is there to answer. Go on with the most reasonable assumption and state it, or say what you need."


async def ask(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Ask the person the model's question, and return the answer, or a note that nobody is there."""
    arguments = host.secrets.mask(call.arguments)
    text, options = arguments["question"].strip(), arguments.get("options", [])
    if not 0 < len(text) <= MAX_CHARACTERS or len(options) > MAX_OPTIONS:
        raise Fault(f"Give a `question` of at most {MAX_CHARACTERS} characters, and at most {MAX_OPTIONS} `options`.")
    if run.person is None:
        return ToolResult.of(call, NOBODY)
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    # Indented, so that it cannot pass for one of the host's own questions.
    lines = [*text.splitlines(), *(f"{number}. {one_line(option)}" for number, option in numbered.items())]
    label = "A number, or your own answer" if options else "Your answer"
    question = "\n".join(["The agent asks:", *(f"  {line}" for line in lines), label])
    with suppress(ApprovalNeeded):  # raised if the person cannot be reached
        async with question_lock(host, run.person):
            answer = (await run.person.enter(Question(question, run.conversation.id))).strip()
        said = numbered.get(answer, answer)
        return ToolResult.of(call, f"The user answered: {said}" if said else "The user gave no answer.")
    return ToolResult.of(call, NOBODY)
