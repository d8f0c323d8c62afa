// The state in one word, with its reasons and the Acknowledge button.

import { $, element, formatLabel, notify, post, setText, thumbnailOf } from "./common.js";
import { openEvent } from "./dialog.js";

// A tap releases only the stops that were on the screen this long before it: it was not meant for a newer one.
const MIN_DISPLAY_MS = 1000;
let shown = { stop: false, stops: [], reasons: [] }; // the last state that arrived
let listed = "";
let displayTimes = new Map(); // by event id: since when each latched stop has been on the screen
let pointerDownTime = 0;

const listSeenStops = (time) => shown.stops.filter((id) => time - displayTimes.get(id) >= MIN_DISPLAY_MS);

export function showBanner(state) {
  const visibleStops = document.hidden ? [] : state.stops;
  displayTimes = new Map(visibleStops.map((id) => [id, displayTimes.get(id) ?? performance.now()]));
  shown = state;
  // A stop outranks a fault, but releasing it must not come as the first news of one.
  showWord(state.state, state.stop && state.fault ? "+ fault" : "");
  showLines(state.reasons.length ? state.reasons.map(lineOf) : [calmLine(state)]);
  $("#acknowledge").hidden = !state.buzzer;
  const seenCount = listSeenStops(performance.now()).length;
  $("#acknowledge").disabled = state.stop && !seenCount;
  const fraction = seenCount === state.stops.length ? seenCount : `${seenCount} of ${state.stops.length}`;
  setText($("#acknowledge"), state.stop ? "Acknowledge" : "Silence");
  $("#acknowledge").dataset.count = state.stops.length > 1 ? `${fraction} stops` : "";
  showDamage(state.events.find((event) => state.stops.includes(event.id) && event.pictured));
}

/** A stop that was latched when `watch` last answered still holds the belt, so it stays in view. */
export function showOffline() {
  displayTimes.clear(); // After a restart with a new log, an id is another event's.
  const stops = shown.reasons.filter((reason) => reason.level === "stop").map(lineOf);
  if (shown.stop) showWord("stop", "+ offline");
  else showWord("offline", "");
  showLines([...stops, ["No answer from flawline watch", "the belt may not be inspected"]]);
  $("#acknowledge").hidden = true;
}

function showWord(word, also) {
  $("header").dataset.level = word;
  setText($("#state"), word);
  setText($("#also"), also);
  document.title = `${word.toUpperCase()} ${also} · Flawline`;
}

// A line is what is wrong, and a note in smaller letters.
const lineOf = (reason) => [`${reason.camera}: ${formatLabel(reason)}`, reason.note];

function calmLine({ state, cameras }) {
  if (state === "starting") return ["Waiting for pictures", ""];
  if (state !== "ok") return ["", ""];
  const running = cameras.filter((camera) => !camera.ended).length;
  return [`Inspecting ${running} ${running === 1 ? "camera" : "cameras"}`, ""];
}

function showLines(lines) {
  if (listed === JSON.stringify(lines)) return;
  listed = JSON.stringify(lines);
  const items = lines.map(([what, note]) => {
    const item = element("li");
    item.append(element("b", what), " ", element("span", note));
    return item;
  });
  $("#reasons").replaceChildren(...items);
}

/** The live picture has moved on by the time that anyone looks, so the banner keeps the stop's own. */
function showDamage(event) {
  $("#damage").hidden = !event;
  if (!event) return;
  const image = $("#damage img");
  if (image.getAttribute("src") !== thumbnailOf(event)) image.src = thumbnailOf(event);
  $("#damage").onclick = () => openEvent(event.id);
}

$("#acknowledge").onpointerdown = () => (pointerDownTime = performance.now());
$("#acknowledge").onclick = async (event) => {
  const stops = listSeenStops(event.detail ? pointerDownTime : performance.now()); // `detail` is 0 for a key
  const hasNewerStop = stops.length < shown.stops.length;
  try {
    await post("/api/acknowledge", { stops });
    if (hasNewerStop) notify("A newer stop is still latched. Check it, then acknowledge again.");
  } catch (error) {
    notify(`Not acknowledged. ${error.message}`);
  }
};
