"""How often the model in agent.toml.example tells the date or time rightly, over the lines of demo_wordings.tsv.

    python benchmarks/demo_wordings.py [PROVIDER/MODEL]

Each question names only a city. The questions and their time zones are model-labelled.
"""

import calendar
import json
import re
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import anyio
import psutil

from agenthost.hookspecs import Conversation, Fault, Options, ToolResult
from agenthost.host import open_host

HERE = Path(__file__).parent


def reading_for(zone: str, conversation: Conversation) -> datetime | None:
    """What the server said about a zone whose clocks show the same, if the model asked about one."""
    parts = (part for message in conversation.messages for part in message.parts)
    readings = [json.loads(part.text) for part in parts if isinstance(part, ToolResult) and not part.is_error]
    times = [datetime.fromisoformat(reading["datetime"]) for reading in readings if "datetime" in reading]
    return next((now for now in times if now.utcoffset() == now.astimezone(ZoneInfo(zone)).utcoffset()), None)


def agrees(question: str, answer: str, now: datetime) -> bool:
    """It gives what was asked for, and no number, weekday or month that the server did not."""
    forms = [f"{now:%Y-%m-%d}", f"{now:%B} {now.day}, {now.year}", f"{now.day} {now:%B %Y}"]
    hour = now.hour % 12 or 12
    if "time" in question:
        forms = [f"{now:%H:%M}", f"{hour}:{now:%M %p}", f"{hour}:{now:%M:%S %p}"]
    elif " day " in question:
        forms.append(f"{now:%A}")
    said, true = ({int(digits) for digits in re.findall(r"\d+", text)} for text in (answer, f"{now} {hour}"))
    names = {*calendar.day_name, *calendar.month_name} & set(re.findall("[A-Za-z]+", answer))
    return any(form in answer for form in forms) and said <= true and names <= {f"{now:%A}", f"{now:%B}"}


async def main() -> None:
    rows = [line.split("\t") for line in (HERE / "demo_wordings.tsv").read_text().splitlines()]
    verdicts: Counter[str] = Counter()
    options = Options(model=sys.argv[1] if sys.argv[1:] else None)
    async with open_host(HERE.parent / "agent.toml.example", options=options) as host:
        await host.use_model()
        for zone, question in rows:
            conversation = Conversation()
            try:
                answer = (await host.run(question, conversation)).text
            except Fault as fault:
                answer = f"({fault})"
            now = reading_for(zone, conversation)
            verdict = "wrong call" if now is None else "right" if agrees(question, answer, now) else "wrong answer"
            verdicts[verdict] += 1
            calls = [call.arguments for message in conversation.messages for call in message.calls]
            print(f"{verdict:12}  {question}\n{'':14}{calls}\n{'':14}{answer[:200]!r}", flush=True)
        seconds = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    print(f"\n{verdicts['right']} of {len(rows)} right, in {seconds:.0f} CPU seconds: {dict(verdicts)}")


if __name__ == "__main__":
    anyio.run(main)
