"""Live inspection: sources -> inspector -> alarms -> panel -> outputs and event log."""

from pathlib import Path

EVENTS = Path("flawline-events")
