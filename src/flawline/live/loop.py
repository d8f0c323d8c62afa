"""Puts the parts of `flawline watch` together and runs them."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TextIO

from flawline.live import events, location, sources
from flawline.live.broker import Broker
from flawline.live.folder import Folder
from flawline.live.frames import Feed, Frame, Source
from flawline.live.health import Health
from flawline.live.inspector import Inspector
from flawline.live.levels import in_words, resolve_levels, unreliable_heads
from flawline.live.lines import JsonLines
from flawline.live.panel import LINES, MQTT, PLC, Message, Panel
from flawline.live.plc import Plc
from flawline.live.recorder import Recorder
from flawline.live.settings import Camera, Levels, OperatorPage, Settings
from flawline.live.summary import Tally
from flawline.runtime.decode import decode
from flawline.runtime.integrity import ZeroTailGuard
from flawline.support.errors import FlawlineError, some

if TYPE_CHECKING:
    from flawline.runtime.model import Model
    from flawline.runtime.spec import Spec

TICK = 0.1


class Page(Protocol):
    url: str

    def close(self) -> None: ...


# Starts the operator page. The command hands it in, so that inspection knows nothing of web servers.
Serve = Callable[[OperatorPage, Panel, events.EventLog, "Spec", Mapping[str, Levels]], Page]


class Watch:
    """`run` writes JSON lines to `out` until every source has ended or `stop` is set."""

    def __init__(
        self,
        model: "Model",
        settings: Settings,
        out: TextIO,
        say: Callable[[str], None],
        serve: Serve | None = None,
    ) -> None:
        self._model, self._settings, self._out, self._say = model, settings, out, say
        self._serve = serve
        self._levels = resolve_levels(model.spec, settings.alarms)
        if settings.modbus and not settings.dry_run and not self._levels:
            raise FlawlineError(
                "No class of this model can alarm, so the PLC would never hear of damage. "
                "Give a class a level under `alarms`, or train with `labels.normal` set"
            )
        cameras = [Health(camera, settings.is_recording(camera)) for camera in settings.cameras]
        self._doubt = _doubt(model, self._levels)
        for health in cameras if self._doubt else ():
            lasting = health.lasting_warnings if settings.accept_unreliable else health.lasting_faults
            lasting["unreliable"] = self._doubt
        carrier = PLC if settings.modbus else MQTT if settings.mqtt else LINES
        self.panel = Panel(cameras, model.spec.version, settings.buzzer_seconds, carrier)
        self.stop = threading.Event()
        self.page: Page | None = None
        self._recorder: Recorder | None = None
        self._tally = Tally()
        self.panel.listeners.append(self._tally.hear)

    def run(self) -> Message:
        with ExitStack() as stack:
            lines = JsonLines(self._out, self.panel)
            # At the end of a recording the reader gets every line; after an interrupt it gets a moment.
            stack.callback(lambda: lines.close(patient=not self.stop.is_set()))
            if not self._settings.dry_run:
                self._open_outputs(stack)
            stack.callback(self.panel.close)
            self._introduce()
            self._inspect_all()
            self.panel.close()
            summary = self._tally.summary(self.panel.cameras)
            self.panel.publish(summary)
        return summary

    def _open_outputs(self, stack: ExitStack) -> None:
        """The log comes first: a latched stop must be known before any coil is written."""
        settings = self._settings
        place = location.find_log(settings.events, settings.former_events)
        log = stack.enter_context(events.owned(place))
        if place != settings.events:
            location.remember(settings.events, place)
        self._recorder = stack.enter_context(closing(Recorder(log, self.panel, settings.quota_mb)))
        if self._serve and settings.page.enabled:
            # A connection of its own: the page must not wait while the recorder waits for the disk.
            reader = stack.enter_context(closing(events.EventLog(place, is_local=True)))
            page = self._serve(settings.page, self.panel, reader, self._model.spec, self._levels)
            self.page = stack.enter_context(closing(page))
        # A stop that was acknowledged between runs is released once, at this start. A stop found on the coil
        # later is a new one.
        released = log.flag("released")
        log.set_flag("released", False)
        if settings.modbus:
            stack.enter_context(closing(Plc(settings.modbus, self.panel, released=released)))
        if settings.mqtt:
            broker = Broker(settings.mqtt, self.panel, place, carries_stops=not settings.modbus)
            stack.enter_context(closing(broker))

    def _introduce(self) -> None:
        for label, levels in self._levels.items():
            self._say(f"Alarm on {label}: {in_words(levels)}")
        if not self._levels:
            self._say("No class can alarm. Name one under `alarms` in a file given with --config.")
        elif self._settings.modbus and all(levels.stop is None for levels in self._levels.values()):
            self._say("No class stops the belt: none has a `stop` level.")
        if self._doubt:
            effect = "a warning" if self._settings.accept_unreliable else "a fault"
            self._say(f"Unreliable: {self._doubt}. That is {effect} for as long as it runs.")
        if self._recorder:
            self._say(f"Event log: {self._recorder.log.folder}")
        if self.page:
            self._say(f"Operator page: {self.page.url}")
        if self.panel.stops:
            self._say(
                "An earlier stop is still latched. Release it on the page or with `flawline acknowledge`."
            )
        self.panel.refresh()

    def _inspect_all(self) -> None:
        with ThreadPoolExecutor(len(self.panel.cameras)) as pool:
            running = {pool.submit(self._inspect, health) for health in self.panel.cameras}
            try:
                while running:
                    done, running = wait(running, TICK, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    if self.stop.is_set():  # the fault coil does not wait for the frames under way
                        self.panel.close()
                    self.panel.refresh()
            except BaseException:
                self.stop.set()
                raise

    def _inspect(self, health: Health) -> None:
        camera = health.camera
        inspector = Inspector(self._model, health, self.panel, self._levels, self._settings.every_frame)
        feed = Feed(self.source(camera), self.stop, skip=camera.live)
        for item in feed:
            inspector.take(item)
            if isinstance(item, Frame) and item.done and (recorder := self._bookkeeper(camera)):
                recorder.note(_key(camera), item.file, item.done)
        inspector.interrupt()
        health.skipped += feed.count_unreported_skips()
        health.ended = True

    def source(self, camera: Camera) -> Source:
        geometry = self._model.spec.geometry
        if camera.live:
            return sources.live(camera, geometry, self.stop)
        if camera.kind == "video":
            return sources.recorded(camera, geometry)
        read = ZeroTailGuard(
            partial(decode, colour=geometry.colour, white=geometry.white, black=geometry.black)
        )
        folder = Folder(camera, read, self.stop, once=self._settings.is_recording(camera))
        if (recorder := self._bookkeeper(camera)) and (passed := _resume(folder, _key(camera), recorder)):
            self._say(f"{camera.name}: passing over {passed} files that an earlier run inspected")
        return folder.frames()

    def _bookkeeper(self, camera: Camera) -> Recorder | None:
        """Only a folder that is watched for good goes on where it left off."""
        return self._recorder if camera.kind == "folder" and not self._settings.once else None


def _key(camera: Camera) -> str:
    return f"{camera.name}:{Path(camera.source).resolve()}"


def _resume(folder: Folder, key: str, recorder: Recorder) -> int:
    folder.forget = partial(recorder.note, key)
    earlier = recorder.progress.read(key)
    if not earlier and (bookmark := recorder.log.bookmark(key)):
        earlier = folder.up_to(*bookmark)
        recorder.progress.write((key, file, done) for file, done in earlier.items())
    return folder.resume(earlier)


def _doubt(model: "Model", levels: Mapping[str, Levels]) -> str:
    """Why the model's alarms cannot be trusted, if they cannot."""
    heads = unreliable_heads(model.spec, levels)
    return f"the model's test did not show that its answers for {some(heads)} can be trusted" if heads else ""
