// Asks `flawline watch` for its state four times a second, and hands it to each part of the page.

import { showBanner, showOffline } from "./banner.js";
import { showCameras, showCamerasOffline, showPictures } from "./cameras.js";
import { $, get, pause, setText } from "./common.js";
import { setModel } from "./dialog.js";
import { noticeEvents } from "./events.js";

async function followState() {
  for (;;) {
    try {
      const state = await get("/api/state", 3);
      showBanner(state);
      showCameras(state);
      setModel(state);
      noticeEvents(state);
      setText($("#model"), `${state.task} · model ${state.model}`);
    } catch {
      // Also after a fault of this script: a page that is stuck must not go on saying OK.
      showOffline();
      showCamerasOffline();
    }
    await pause(250);
  }
}

// Apart from the state, so that a slow picture never delays a stop.
async function followPictures() {
  for (;;) {
    if (!document.hidden && !$("dialog").open) await showPictures();
    await pause(200);
  }
}

followState();
followPictures();
