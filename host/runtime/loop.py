"""The agent loop: ask the model, run its calls, and ask again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from agenthost.hookspecs import (
    AgentSettings,
    Answer,
    CutShort,
    Fault,
    Incomplete,
    Invocation,
    Json,
    Log,
    Message,
    MessageAdded,
    Model,
    Refused,
    Request,
    StopRun,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    UsageFault,
    mask_for,
)
from agenthost.host.runtime.calls import run_in_order
from agenthost.host.runtime.events import EventStream
from agenthost.host.runtime.gate import NO_APPROVAL
from agenthost.host.runtime.run import PENDING, AgentRun, interrupted_result


def _without_invocations(message: Message) -> Message:
    """Turn unhandled slash commands into plain text."""
    if not any(isinstance(part, Invocation) for part in message.parts):
        return message
    parts = tuple(Text(part.text) if isinstance(part, Invocation) else part for part in message.parts)
    return replace(message, parts=parts)


class Loop:
    """The turns of one run. `answer` is the loop itself."""

    def __init__(self, run: AgentRun, model: Model, agent: AgentSettings, answer_schema: Json | None) -> None:
        self._run, self._host, self._conversation = run, run.host, run.conversation
        self._model, self._agent = model, agent
        self._tools: Mapping[str, Tool] | None = None
        self._request = Request("", (), (), agent.max_tokens, answer_schema, run)

    def _add(self, message: Message, usage: Usage = Usage()) -> None:
        """Append a message to the conversation, store it, and report it."""
        host, conversation = self._host, self._conversation
        conversation.messages.append(message)
        conversation.usage += usage
        masked = host.secrets.mask(message)
        if host.store:
            host.store.add_message(conversation, len(conversation.messages) - 1, masked, usage)
        self._run.publish(MessageAdded(conversation.id, masked, usage))

    def _warn_of_masks(self, what: str, names: set[str]) -> None:
        for name in sorted(names):
            self._run.warn(
                f"{what} held the value of {name}, which was replaced with {mask_for(name)}. If that is no secret, "
                "end its line in the env file with `# secret = false`, or add that to its reference in agent.toml."
            )

    async def _next_request(self) -> Request:
        """Build the next request. The system prompt and the tools are rebuilt only when the tools have changed."""
        tools = await self._run.tools()
        if tools is not self._tools:
            offered = tuple(tool for tool in tools.values() if tool.offered)
            if offered and all(hook.wrapper for hook in self._host.hook.approve.get_hookimpls()):
                raise StopRun(NO_APPROVAL)
            names = set[str]()
            own = self._host.secrets.mask(self._agent.instructions, names)
            self._warn_of_masks("The agent's instructions", names)
            instructions = dict.fromkeys((own, *(tool.instructions for tool in offered)))
            system = "\n\n".join(filter(None, instructions))
            self._tools, self._request = tools, replace(self._request, system=system, tools=offered)
        self._host.hook.before_step(run=self._run, call=None, host=self._host)
        return replace(self._request, messages=tuple(self._conversation.messages))

    async def _run_calls(self, calls: Sequence[ToolCall], finished: Mapping[int, ToolResult]) -> None:
        """Run a reply's calls, and add the message with their results. `finished` has those already known."""
        results = dict(finished)

        def keep(position: int, result: ToolResult) -> None:
            results[position] = result
            if self._host.store:
                self._host.store.add_result(self._conversation, self._host.secrets.mask(result))

        try:
            await run_in_order(self._run, {at: call for at, call in enumerate(calls) if at not in finished}, keep)
        finally:
            parts = (results.get(at) or interrupted_result(call) for at, call in enumerate(calls))
            self._add(Message("tool", tuple(parts)))

    async def _run_pending_calls(self) -> None:
        """Run the calls that were still pending when the last run ended."""
        messages = self._conversation.messages
        if not messages or messages[-1].role == "assistant":
            raise UsageFault("The conversation has nothing left to answer. Give it a prompt.")
        results = [part for part in messages[-1].parts if isinstance(part, ToolResult)]
        finished = {at: result for at, result in enumerate(results) if result.structured != PENDING}
        if len(finished) < len(results):
            messages.pop()
            for at, call in enumerate(messages[-1].calls):
                if at not in finished and self._host.store:  # or after a kill, a call that began would seem not to have
                    self._host.store.add_result(self._conversation, interrupted_result(call))
            await self._run_calls(messages[-1].calls, finished)

    async def _add_prompt(self, prompt: Sequence[Message]) -> None:
        """Pass the prompt through `prepare_prompt`, mask it, and add it to the conversation."""
        messages, names = list(prompt), set[str]()
        for prepare in self._host.hook.prepare_prompt(run=self._run, host=self._host) if prompt else ():
            messages[-1] = await prepare(messages[-1])
        for message in messages:
            self._add(self._host.secrets.mask(_without_invocations(message), names))
        self._warn_of_masks("The prompt", names)

    async def _add_follow_ups(self, messages: Iterable[Message]) -> None:
        for message in messages:
            try:
                await self._add_prompt([message])
            except StopRun:
                raise
            except Fault as fault:
                self._run.emit(Log("host", f"The message was not sent. {fault}", urgent=True))

    async def _objections(self, answer: str) -> str:
        """Return what the `review_answer` hooks have against an answer. It is empty if they accept it."""
        reasons = [await review(answer) for review in self._host.hook.review_answer(run=self._run, host=self._host)]
        return "\n\n".join(filter(None, reasons))

    async def compact(self, focus: str) -> str:
        """Ask the middleware for a summary of the conversation."""
        if not self._conversation.messages:
            raise UsageFault("The conversation has nothing to summarise yet.")
        request = replace(await self._next_request(), compact=focus)
        return (await self._model.reply(request, EventStream(self._run, self._host.secrets))).message.text

    async def answer(self, prompt: Sequence[Message], follow_ups: Callable[[], Iterable[Message]] | None) -> Answer:
        """Add the prompt, then ask the model and run its calls in turn, until it replies with no call."""
        secrets = self._host.secrets
        await self._add_prompt(prompt)
        if not prompt:
            await self._run_pending_calls()
        text, turns = "", self._agent.max_turns
        for turn in range(turns):
            if turn and follow_ups:
                await self._add_follow_ups(follow_ups())
            stream, names = EventStream(self._run, secrets), set[str]()
            reply = await self._model.reply(await self._next_request(), stream)
            stream.flush()
            earlier = text if self._conversation.messages[-1].role == "tool" else ""
            text = secrets.mask(reply.message.text, names)
            calls = reply.message.calls
            if reply.stop != "end":
                calls = tuple(replace(call, malformed="the reply that held it was not complete.") for call in calls)
            self._add(reply.message, reply.usage)
            self._warn_of_masks("The answer", names)
            if calls:
                await self._run_calls(calls, {})
            if reply.stop == "length":
                advice = "Raise `agent.max_tokens`, or ask for less."
                raise CutShort(f"The reply was cut short by a token limit. {advice}", text)
            if reply.stop == "refused":
                raise Refused(f"The provider refused or filtered the reply ({reply.detail}). Reword the request.")
            if not calls:
                text = text if text.strip() else earlier  # some models answer beside their last call
                objections = await self._objections(text)
                if not objections:
                    return Answer(text, self._conversation)
                self._add(secrets.mask(Message("user", (Text(objections),), notes={"objection": True})))
        advice = "Raise `agent.max_turns`, or ask for less."
        raise Incomplete(f"The model had not answered after {turns} turns. {advice}", text)
