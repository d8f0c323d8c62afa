// The list of events, a page at a time.
// While someone uses the page, new events wait behind a button, so that no row moves under a finger.

import { $, copy, get, localTime, setText, thumbnailOf } from "./common.js";
import { openEvent } from "./dialog.js";

const IDLE = 30_000; // ms without a touch, a key or the mouse, after which new events come in by themselves
const rows = $("#events").children;
let touchedAt = -Infinity;
let pages = []; // for each page up to the one shown, the event number that it lies under; empty for the newest
let shown = []; // the events in the list
let newest = 0; // the newest event that the list has had
let noticed = null; // the latest events, as they were when the list was last loaded
let request = 0;

/** Called with every state. The list is loaded only if the latest events have changed. */
export function noticeEvents(state) {
  const latest = JSON.stringify([state.events, isIdle()]);
  if (latest === noticed) return;
  noticed = latest;
  if ($("[name=camera]").length === 1) listCameras();
  load(!shown.length || (isIdle() && !pages.length));
}

const isIdle = () => performance.now() - touchedAt > IDLE && !$("dialog").open;

function query(before) {
  const { camera, level, since, until } = Object.fromEntries(new FormData($("#filter")));
  // The fields hold local time, to the minute. The last minute counts whole.
  const utc = (local, extra) => local && new Date(new Date(local).getTime() + extra).toISOString();
  const values = { before, camera, level, since: utc(since, 0), until: utc(until, 60_000) };
  return `/api/events?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

/** With `afresh` the rows may change. Without it, the same rows are brought up to date. */
async function load(afresh) {
  const own = ++request;
  if (afresh) shown = []; // so that a later load, which overtakes this one, is afresh too
  try {
    const latest = await get(query());
    const before = afresh ? pages.at(-1) : shown[0].id + 1;
    const page = before ? await get(query(before)) : latest;
    if (own !== request) return;
    if (!before) newest = latest.events[0]?.id ?? 0;
    showPage(page);
    showWaiting(latest);
  } catch (error) {
    if (own !== request) return;
    setText($("#empty"), error.message);
    noticed = null; // try again with the next state
  }
}

function showPage({ events, more }) {
  shown = events;
  const present = new Map([...rows].map((row) => [Number(row.dataset.id), row]));
  const wanted = events.map((event) => filled(present.get(event.id) ?? copy("#event"), event));
  // Rebuilding an unchanged list would swallow a click that is under way.
  if (wanted.length !== rows.length || wanted.some((row, i) => row !== rows[i])) {
    $("#events").replaceChildren(...wanted);
    $("#list").scrollTop = 0;
  }
  setText($("#empty"), events.length ? "" : "No events");
  $("#newer").disabled = !pages.length;
  $("#older").disabled = !more;
}

function showWaiting({ events, more }) {
  const count = events.filter((event) => event.id > newest).length;
  const perhapsMore = more && count === events.length ? "+" : "";
  setText($("#new"), count ? `Show ${count}${perhapsMore} new` : "");
}

function filled(row, event) {
  const byHand = event.kind === "report";
  const since = [];
  if (event.correction) since.push(`${byHand ? "marked as" : "corrected to"} ${event.correction}`);
  if (event.level === "stop") since.push(event.acknowledged ? "acknowledged" : "holds the stop");
  if (event.escalates) since.push(`worse form of ${event.escalates}`);

  row.dataset.id = event.id;
  row.dataset.level = event.level;
  row.classList.toggle("corrected", Boolean(event.correction));
  setText($(".level", row), byHand ? "by hand" : event.level);
  setText($(".label", row), byHand ? (event.correction ?? "no answer") : event.label);
  setText($(".note", row), event.confidence === null ? event.note : `${Math.round(event.confidence * 100)}%`);
  setText($(".where", row), `${event.camera} · ${localTime(event.time)}`);
  setText($(".since", row), [`event ${event.id}`, ...since].join(" · "));
  const image = $("img", row);
  image.hidden = !event.pictured;
  if (event.pictured && image.getAttribute("src") !== thumbnailOf(event)) image.src = thumbnailOf(event);
  $("button", row).onclick = () => openEvent(event.id);
  return row;
}

async function listCameras() {
  const names = await get("/api/cameras").catch(() => []);
  const select = $("[name=camera]");
  if (select.length === 1) select.append(...names.map((name) => new Option(name, name)));
}

function turnTo(newPages) {
  pages = newPages;
  $("#older").disabled = true; // until the page has come
  load(true);
}

for (const kind of ["pointerdown", "pointermove", "keydown", "wheel"]) {
  addEventListener(kind, () => (touchedAt = performance.now()), { passive: true });
}
addEventListener("corrected", () => load(!shown.length));
$("#filter").onchange = $("#new").onclick = () => turnTo([]);
$("#filter").onsubmit = (event) => event.preventDefault();
$("#older").onclick = () => turnTo([...pages, Number(rows[rows.length - 1].dataset.id)]);
$("#newer").onclick = () => turnTo(pages.slice(0, -1));
