"""How often the model in agent.toml.example tells the date in Tokyo rightly, over the lines of demo_wordings.txt.

    python benchmarks/demo_wordings.py [PROVIDER/MODEL]

The wordings are model-labelled. The first is the demo's own; the others played no part in choosing any prompt.
"""

import calendar
import json
import re
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import anyio

from agenthost.hookspecs import Conversation, Fault, Options, ToolResult
from agenthost.host import open_host

HERE = Path(__file__).parent


def reading_for_tokyo(conversation: Conversation) -> datetime | None:
    """What the server said about Tokyo, if the model asked it."""
    parts = (part for message in conversation.messages for part in message.parts)
    readings = [json.loads(part.text) for part in parts if isinstance(part, ToolResult) and not part.is_error]
    return next((datetime.fromisoformat(it["datetime"]) for it in readings if it.get("timezone") == "Asia/Tokyo"), None)


def agrees(answer: str, now: datetime) -> bool:
    """It gives the day, month and year, and no number, weekday or month that the server did not."""
    forms = (f"{now:%Y-%m-%d}", f"{now:%B} {now.day}, {now.year}", f"{now.day} {now:%B %Y}")
    said, true = ({int(digits) for digits in re.findall(r"\d+", text)} for text in (answer, now.isoformat()))
    names = {*calendar.day_name, *calendar.month_name} & set(re.findall("[A-Za-z]+", answer))
    return any(form in answer for form in forms) and said <= true and names <= {f"{now:%A}", f"{now:%B}"}


async def main() -> None:
    questions = (HERE / "demo_wordings.txt").read_text().splitlines()
    verdicts: Counter[str] = Counter()
    options = Options(model=sys.argv[1] if sys.argv[1:] else None)
    async with open_host(HERE.parent / "agent.toml.example", options=options) as host:
        await host.use_model()
        for question in questions:
            conversation = Conversation()
            try:
                answer = (await host.run(question, conversation)).text
            except Fault as fault:
                answer = f"({fault})"
            reading = reading_for_tokyo(conversation)
            verdict = "wrong call" if reading is None else "right" if agrees(answer, reading) else "wrong answer"
            verdicts[verdict] += 1
            calls = [call.arguments for message in conversation.messages for call in message.calls]
            print(f"{verdict:12}  {question}\n{'':14}{calls}\n{'':14}{answer[:200]!r}", flush=True)
    print(f"\n{verdicts['right']} of {len(questions)} right: {dict(verdicts)}")


if __name__ == "__main__":
    anyio.run(main)
