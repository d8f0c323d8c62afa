"""What `flawline watch` can be told, by its options or by a YAML file."""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from ruamel.yaml.error import MarkedYAMLError

from flawline.config.base import Section, parse, read_yaml
from flawline.live import EVENTS
from flawline.live.credentials import SECRETS_FILE, expand_secrets, has_literal_secret
from flawline.live.location import find_log
from flawline.runtime.files import is_image
from flawline.runtime.roi import roi_of
from flawline.support.errors import FlawlineError

Share = Annotated[float, Field(ge=0, le=1)]
Address = Annotated[int, Field(ge=0, le=65535)]

_URL = re.compile(r"([a-z][a-z0-9+]+):/+(?:[^/?#]*@)?([^/?#]*)(.*)", re.I | re.S)


def public(source: str) -> str:
    """A source as it may be shown. Cameras take logins in the path and query too, so only the host stays."""
    if not (url := _URL.fullmatch(source)):
        return source
    scheme, host, rest = url.groups()
    # If another @ follows, the password held a slash, and what looks like the host may be a part of the login.
    return f"{scheme}://{'...' if '@' in rest else host}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Levels(Section):
    """The confidence from which a class warns, and stops the belt. None is never."""

    warn: Share | None = 0.0
    stop: Share | None = None


class Camera(Section):
    source: str = Field(min_length=1, repr=False)
    name: str = ""
    # Each replaces the model's own. Text is as for `--roi`.
    roi: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | str | None = None
    scale: float | None = Field(default=None, ge=0.02, le=8)
    line_scan: bool | None = None
    confirm: tuple[PositiveInt, Annotated[int, Field(le=1000)]] | None = None
    gap_frames: PositiveInt = 8
    unsure_frames: Annotated[int, Field(ge=1, le=100_000)] | None = None
    lost_seconds: PositiveFloat = 5.0
    frozen_seconds: PositiveFloat = 10.0
    behind_seconds: PositiveFloat = 2.0
    max_skipped: Share = 0.34  # 2 of 3 frames must be inspected to confirm a defect
    settle_seconds: PositiveFloat = 0.2
    fps: PositiveFloat | None = None
    format: str | None = None
    options: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.roi, tuple) and (self.roi[0] >= self.roi[2] or self.roi[1] >= self.roi[3]):
            raise ValueError("roi is left, top, right, bottom")
        if self.confirm and self.confirm[0] > self.confirm[1]:
            raise ValueError("confirm is N, M: N of the last M frames, so N cannot exceed M")
        return self

    @cached_property
    def kind(self) -> Literal["stream", "device", "folder", "image", "video"]:
        if _URL.match(self.source):
            return "stream"
        if self.format or re.fullmatch(r"usb:\d+|/dev/(video\d+|v4l/.+)", self.source):
            return "device"
        return "folder" if os.path.isdir(self.source) else "image" if is_image(self.source) else "video"

    @property
    def live(self) -> bool:
        return self.kind in ("stream", "device")

    @property
    def seamed(self) -> bool:
        """Whether a frame may continue the one before it. Unless told so, a folder's pixels decide."""
        return self.kind == "folder" if self.line_scan is None else self.line_scan

    @property
    def overlapping(self) -> bool:
        """Whether a defect shows in several frames, as in a video."""
        return self.kind not in ("folder", "image") and not self.seamed

    @property
    def n_of_m(self) -> tuple[int, int]:
        return self.confirm or ((2, 3) if self.overlapping else (1, 1))


class Modbus(Section):
    """No address has a default: only those that the user names are touched."""

    host: str
    port: Address = 502
    device_id: int = Field(default=1, ge=0, le=255)
    stop_coil: Address | None = None
    buzzer_coil: Address | None = None
    fault_coil: Address | None = None
    heartbeat_register: Address | None = None
    running_coil: Address | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        written = [coil for coil in (self.stop_coil, self.buzzer_coil, self.fault_coil) if coil is not None]
        if not written and self.heartbeat_register is None:
            raise ValueError("name at least one of stop_coil, buzzer_coil, fault_coil and heartbeat_register")
        if len({*written, self.running_coil}) <= len(written):
            raise ValueError("each coil needs an address of its own")
        return self


class Mqtt(Section):
    url: str = Field(repr=False)
    topic: str = Field(default="flawline", pattern=r"^[^#+]+$")
    client_id: str | None = Field(default=None, min_length=1)
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            url = urlsplit(self.url)
            valid = url.scheme in ("mqtt", "mqtts") and url.hostname and url.port != 0
        except ValueError:  # its message can quote the password
            valid = False
        if not valid:
            raise ValueError("url is mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts://, percent-encoded")
        if self.ca_file and url.scheme != "mqtts":
            raise ValueError("ca_file needs a url that starts with mqtts://")
        return self


class OperatorPage(Section):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Address | None = None
    token: str | None = Field(default=None, min_length=16, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.enabled and not self.token and not is_loopback(self.host):
            raise ValueError("a host beyond loopback needs a token: set FLAWLINE_TOKEN or page.token")
        return self


class Settings(Section):
    cameras: list[Camera] = Field(max_length=64)
    alarms: dict[str, Levels] = Field(default_factory=dict)
    accept_unreliable: bool = False
    buzzer_seconds: PositiveFloat = 5.0
    events: Path = EVENTS
    quota_mb: float = Field(default=1000, ge=1)
    modbus: Modbus | None = None
    mqtt: Mqtt | None = None
    page: OperatorPage = OperatorPage()
    every_frame: bool = False
    once: bool = False
    dry_run: bool = False
    _former_events: Path | None = None

    @property
    def former_events(self) -> Path | None:
        """`events` as a settings file wrote it, which Flawline 0.2 took from the working folder."""
        return self._former_events

    def is_recording(self, camera: Camera) -> bool:
        """Whether the source ends by itself, and waits for the inspection."""
        return self.once or self.dry_run if camera.kind == "folder" else not camera.live


def read_settings(path: Path | None, sources: Sequence[str] = (), **options: Any) -> Settings:
    """The file's settings under the options. `camera` holds the options for every camera; None is unset.

    A path in the file starts from the file's folder, so that the working folder never matters.
    """
    values = _read(path) if path else {}
    shared = options.pop("camera", {})
    listed = values.get("cameras") or []
    if isinstance(listed, list):
        cameras = [*listed, *({"source": source} for source in sources)]
        values["cameras"] = [_overlay(camera, shared) for camera in cameras]
    values = _overlay(values, options)
    expand_secrets(values, path)
    settings = parse(Settings, values, path or "Options")
    if path:
        settings = _anchored(settings, path, len(listed), masks=not shared.get("roi"))
        if not options.get("events"):
            former = settings.events
            settings = settings.model_copy(update={"events": path.absolute().parent / former})
            settings._former_events = former
    _check_sources(settings)
    return settings.model_copy(update={"cameras": _named(settings.cameras)})


def list_secret_files(path: Path) -> list[Path]:
    """The settings file if it holds a password or token, and the secrets file if there is one."""
    secrets_path = path.with_name(SECRETS_FILE)
    return [path] * has_literal_secret(_read(path)) + [secrets_path] * secrets_path.exists()


def log_folder(given: Path | None, path: Path | None) -> Path:
    """The event log's folder, for a command: the one given, else that of the settings file."""
    if given or not path:
        return find_log(given or EVENTS)
    named = parse(Settings, {"cameras": [], "events": _read(path).get("events", EVENTS)}, path).events
    return find_log(path.absolute().parent / named, formerly=named)


def _anchored(settings: Settings, path: Path, listed: int, *, masks: bool) -> Settings:
    """With the paths of the file's own cameras, which are the first `listed`, their `masks`, and its CA file."""
    folder = path.absolute().parent
    cameras = list(settings.cameras)
    for i, camera in enumerate(cameras[:listed]):
        if not camera.live:
            source = folder / camera.source
            if os.path.exists(camera.source) and not os.path.exists(source):
                raise FlawlineError(f"There is no {source}. Paths in {path} start from that file's folder")
            # Validate anew, because a copy would keep the `kind` that was worked out from the old path.
            cameras[i] = Camera.model_validate(
                camera.model_dump(exclude_unset=True) | {"source": str(source)}
            )
        if masks and isinstance(camera.roi, str) and Path(camera.roi).suffix:
            cameras[i] = cameras[i].model_copy(update={"roi": str(folder / camera.roi)})
    mqtt = settings.mqtt
    if mqtt and mqtt.ca_file:
        mqtt = mqtt.model_copy(update={"ca_file": folder / mqtt.ca_file})
    return settings.model_copy(update={"cameras": cameras, "mqtt": mqtt})


def _read(path: Path) -> dict[str, Any]:
    try:
        values = read_yaml(path)
    except FlawlineError as error:
        # The parser quotes the line, which may hold a password.
        if isinstance(error.__cause__, MarkedYAMLError):
            line = error.__cause__.problem_mark.line + 1
            raise FlawlineError(f"{path} is not valid YAML at line {line}") from None
        raise
    if not isinstance(values, dict):
        raise FlawlineError(f"{path} must hold keys such as `cameras:` and `alarms:`")
    return values


def _overlay(values: Any, options: Mapping[str, Any]) -> Any:
    if not isinstance(values, dict):
        return values  # `parse` names the fault
    return values | {
        key: _overlay(values.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in options.items()
        if value is not None
    }


def _check_sources(settings: Settings) -> None:
    if not settings.cameras:
        raise FlawlineError("Name a source, or list `cameras` in a file given with --config")
    for camera in settings.cameras:
        path = Path(camera.source)
        if not camera.live and not os.path.exists(path):
            shown = camera.source.rpartition("@")[2]  # a URL that lacks its scheme
            raise FlawlineError(f"{shown} is no file, folder, URL (rtsp://, http://) or camera (usb:0)")
        if camera.roi is not None:
            roi_of(camera.roi)  # raises now, before any output is opened
        if camera.kind == "folder" and settings.events.resolve().is_relative_to(path.resolve()):
            raise FlawlineError(f"The event log would lie inside the watched {path}: move it with --events")


def _named(cameras: Sequence[Camera]) -> list[Camera]:
    names = [
        camera.name or (public(camera.source) if camera.live else Path(camera.source).resolve().name)
        for camera in cameras
    ]
    names = [f"{name} #{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    return [camera.model_copy(update={"name": name}) for camera, name in zip(cameras, names, strict=True)]
