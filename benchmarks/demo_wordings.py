"""How often the model in agent.toml.example tells the time rightly, over the wordings in demo_wordings.txt.

    python benchmarks/demo_wordings.py [PROVIDER/MODEL]

Each line of that file is a time zone and a question. They are model-labelled, and no prompt was tuned on them.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import anyio

from agenthost.hookspecs import Conversation, Fault, Json, Options, ToolResult
from agenthost.host import open_host

HERE = Path(__file__).parent


def reading_for(zone: str, conversation: Conversation) -> Json | None:
    """What the server said about the zone that was asked for, if the model asked it."""
    parts = (part for message in conversation.messages for part in message.parts)
    readings = [json.loads(part.text) for part in parts if isinstance(part, ToolResult) and not part.is_error]
    return next((it for it in readings if it.get("timezone", "").removeprefix("Etc/") == zone), None)


def agrees(answer: str, reading: Json) -> bool:
    """It gives the hour and the minute, and no number, weekday or half of the day that the reading does not."""
    moment = reading["datetime"]
    other_half = "PM" if int(moment[11:13]) < 12 else "AM"
    numbers = [{int(digits) for digits in re.findall(r"\d+", text)} for text in (answer, moment)]
    weekdays = set(re.findall(r"\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day", answer))
    return (
        moment[11:16] in answer
        and numbers[0] <= numbers[1]
        and weekdays <= {reading["day_of_week"]}
        and other_half not in answer
    )


async def main() -> None:
    cases = [line.split("\t") for line in (HERE / "demo_wordings.txt").read_text().splitlines()]
    verdicts: Counter[str] = Counter()
    options = Options(model=sys.argv[1] if sys.argv[1:] else None)
    async with open_host(HERE.parent / "agent.toml.example", options=options) as host:
        await host.use_model()
        for zone, question in cases:
            conversation = Conversation()
            try:
                answer = (await host.run(question, conversation)).text
            except Fault as fault:
                answer = f"({fault})"
            reading = reading_for(zone, conversation)
            verdict = "wrong call" if reading is None else "right" if agrees(answer, reading) else "wrong answer"
            verdicts[verdict] += 1
            calls = [call.arguments for message in conversation.messages for call in message.calls]
            print(f"{verdict:12}  {question}\n{'':14}{calls}\n{'':14}{answer[:200]!r}", flush=True)
    print(f"\n{verdicts['right']} of {len(cases)} right: {dict(verdicts)}")


if __name__ == "__main__":
    anyio.run(main)
