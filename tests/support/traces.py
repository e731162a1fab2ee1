"""Reading a Chrome trace as Perfetto does."""

import json
from dataclasses import dataclass


@dataclass
class Slice:
    name: str
    category: str
    start: int
    end: int
    track: int
    args: dict
    parents: list


def slices_of(text):
    """Every slice with the names of those around it. It fails on an overlap, which a viewer would drop."""
    events = [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]
    found, stacks = [], {}
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        start, duration = int(event["ts"] * 1000), int(event["dur"] * 1000)
        assert (start, duration) == (round(event["ts"] * 1000), round(event["dur"] * 1000))
        assert min(start, duration) >= 0
        stack = stacks.setdefault(event["tid"], [])
        while stack and stack[-1].end <= start:
            stack.pop()
        assert not stack or start + duration <= stack[-1].end, f"{event['name']} sticks out of {stack[-1].name}"
        parents = [each.name for each in stack]
        stack.append(Slice(event["name"], event["cat"], start, start + duration, event["tid"], event["args"], parents))
        found.append(stack[-1])
    return found


def node_slices(text):
    return [each for each in slices_of(text) if each.category == "node"]


def title_of(text):
    return next(event["args"]["name"] for event in json.loads(text)["traceEvents"] if event["name"] == "process_name")
