"""Where a reader of a topic goes on, by the offsets that its last commit has stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dbt_smartlake.sources.messages.broker import Topic


class OffsetsLost(Exception):
    """The topic no longer has all that follows the stored offsets."""

    def __init__(self, problem: str, starts: list[int]) -> None:
        super().__init__(problem)
        #: Where a reader would go on that does without those messages.
        self.starts = starts


def starts_in(topic: Topic, stored: Mapping[str, Any] | None) -> list[int]:
    """A partition that is new is read from its first message on."""
    if not stored:
        return topic.earliest
    offsets = stored.get("offsets", [])
    if stored.get("topic") != topic.name:
        raise OffsetsLost(f"The topic {topic.name} is not the one that has been read so far.", topic.earliest)
    starts = [*offsets, *[0] * (len(topic.ends) - len(offsets))]
    if stored["id"] != topic.id or len(starts) > len(topic.ends):
        raise OffsetsLost(f"The topic {topic.name} was made anew, so its offsets mean other messages.", topic.earliest)
    left = [max(first, min(start, end)) for start, first, end in zip(starts, topic.earliest, topic.ends, strict=True)]
    for partition, (start, there) in enumerate(zip(starts, left, strict=True)):
        where = f"partition {partition} of {topic.name}"
        if start < there:
            raise OffsetsLost(
                f"The offsets {start} to {there - 1} of {where} were deleted before they were read.", left
            )
        if start > there:
            raise OffsetsLost(f"The brokers have lost the offsets {there} to {start - 1} of {where}.", left)
    return starts


def position_at(topic: Topic, ends: list[int]) -> dict[str, Any]:
    return {"topic": topic.name, "id": topic.id, "offsets": ends}
