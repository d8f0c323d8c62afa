"""The count of alarms at the end of a run."""

from collections import Counter
from collections.abc import Sequence

from flawline.live.health import Health
from flawline.live.panel import Message


class Tally:
    """A defect counts once, at the worst level that it reached."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, str]] = Counter()  # camera, level, label

    def hear(self, message: Message) -> None:
        if "level" in message:
            self._counts[message["camera"], message["level"], message["label"]] += 1
        if message["type"] == "escalation":
            self._counts[message["camera"], *message["was"]] -= 1

    def summary(self, cameras: Sequence[Health]) -> Message:
        return {"type": "summary", "cameras": [self._camera(health) for health in cameras]}

    def _camera(self, health: Health) -> Message:
        levels: dict[str, dict[str, int]] = {"stop": {}, "warn": {}, "fault": {}}
        for (camera, level, label), count in (+self._counts).items():
            if camera == health.camera.name and level in levels:
                levels[level][label] = count
        stops, warnings = (sum(levels[level].values()) for level in ("stop", "warn"))
        seconds = _duration(health)
        return {
            "camera": health.camera.name,
            **health.counts(),
            "seconds": seconds and round(seconds, 3),
            **levels,
            "alarms": stops + warnings,
            "alarms_per_hour": round((stops + warnings) * 3600 / seconds, 1) if seconds else None,
            "stops_per_hour": round(stops * 3600 / seconds, 1) if seconds else None,
        }


def _duration(health: Health) -> float | None:
    """Up to the end of the last frame. A folder has none, unless its `fps` is given."""
    frame = health.latest.frame if health.latest else None
    return (
        frame.seconds * (frame.index + 1) / frame.index if frame and frame.seconds and frame.index else None
    )
