"""The live frames that browsers were shown, kept so that a correction saves the very one that was seen."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from PIL import Image

from flawline.live.health import Health, Inspected
from flawline.live.snapshots import jpeg

PREVIEW = 1280  # longest side of a live picture
INTERVAL = 0.2  # least seconds between two views of a camera, however many browsers ask
MOST_SHOWN = 32  # recent views of all cameras together; a browser is only ever one or two behind
MOST_HELD = 8  # views in open dialogs


@dataclass
class View:
    camera: str
    inspected: Inspected
    # Not a count, which would name another frame once `watch` has restarted under an open page.
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    taken: float = field(default_factory=time.monotonic)
    event: int | None = None  # once an operator has answered for it

    @cached_property
    def preview(self) -> bytes:
        picture = Image.fromarray(self.inspected.snapshot.image)
        picture.thumbnail((PREVIEW, PREVIEW), Image.Resampling.BILINEAR, reducing_gap=1)
        return jpeg(picture, 80)


class Views:
    """Safe to share between threads."""

    def __init__(self, cameras: Sequence[Health]) -> None:
        self._cameras = cameras
        each = min(8, max(2, MOST_SHOWN // len(cameras)))
        self._shown: list[deque[View]] = [deque(maxlen=each) for _ in cameras]
        self._held: deque[View] = deque(maxlen=MOST_HELD)
        self._lock = threading.Lock()

    def newest(self, camera: int) -> View | None:
        """None if there is no such camera, or it has given no picture yet."""
        if camera >= len(self._cameras) or not (latest := self._cameras[camera].latest):
            return None
        with self._lock:
            shown = self._shown[camera]
            if not shown or (
                shown[-1].inspected is not latest and time.monotonic() - shown[-1].taken > INTERVAL
            ):
                shown.append(View(self._cameras[camera].camera.name, latest))
            return shown[-1]

    def find(self, key: str) -> View | None:
        with self._lock:
            for views in (self._held, *self._shown):
                for view in views:
                    if view.key == key:
                        return view
        return None

    def hold(self, key: str) -> View | None:
        """Keep a view while the belt moves on."""
        if view := self.find(key):
            with self._lock:
                self._held.append(view)
        return view
