// The grid of live pictures.

import { $, copy, drawMarks, formatLabel, get, setText } from "./common.js";
import { openView } from "./dialog.js";

const cards = $("#cameras").children;

export function showCameras({ cameras, reasons }) {
  $("#cameras").style.setProperty("--columns", Math.ceil(Math.sqrt(cameras.length)));
  while (cards.length > cameras.length) cards[cards.length - 1].remove();
  while (cards.length < cameras.length) $("#cameras").append(newCard());
  cameras.forEach((camera, number) => {
    const own = reasons.filter((reason) => reason.camera === camera.name);
    showCard(cards[number], camera, own);
  });
}

export function showCamerasOffline() {
  for (const card of cards) {
    // A stop is still latched. Nothing else is known.
    if (card.dataset.level !== "stop") showStatus(card, "none", "offline");
    card.classList.add("stale");
    setText($(".notes", card), "Not live: this is the last picture.");
    setText($(".figures", card), "");
    $("button", card).disabled = true;
  }
}

/** One camera at a time, which bounds the work that a page asks of the inspecting PC. */
export async function showPictures() {
  for (const [number, card] of [...cards].entries()) {
    // A picture that does not come is replaced on the next round, and the state says if `watch` has gone.
    await showPicture(card, number).catch(() => {});
  }
}

function newCard() {
  const card = copy("#camera");
  $("button", card).onclick = $(".frame", card).onclick = () => openView(card.dataset.view);
  return card;
}

/** `reasons` are this camera's, worst first. */
function showCard(card, camera, reasons) {
  setText($("h2", card), camera.name);
  const stops = reasons.filter((reason) => reason.level === "stop");
  if (stops.length) showStatus(card, "stop", `STOP ${stops.map(formatLabel).join(", ")}`);
  else if (reasons.length) showStatus(card, reasons[0].level, `${reasons[0].level.toUpperCase()} ${reasons[0].label}`);
  else if (camera.ended) showStatus(card, "none", "ended");
  else if (camera.inspected) showStatus(card, "ok", "OK");
  else showStatus(card, "none", "waiting");

  const live = !camera.ended && !("lost" in camera.conditions);
  const pace = live && camera.fps ? [`${camera.fps} frames/s`, `${Math.round(camera.delay * 1000)} ms delay`] : [];
  const figures = [...pace, `${camera.skipped} skipped`, `${camera.inspected} inspected`];
  const unbroken = figures.map((figure) => figure.replaceAll(" ", "\u00a0"));
  setText($(".figures", card), unbroken.join(" · "));
  setText($(".notes", card), Object.values(camera.conditions).join("\n"));
  card.classList.toggle("stale", !live);
  $("button", card).disabled = !card.dataset.view;
}

function showStatus(card, level, text) {
  card.dataset.level = level;
  card.classList.toggle("marked", ["stop", "fault", "warn"].includes(level));
  setText($(".status", card), text);
}

async function showPicture(card, number) {
  const view = await get(`/api/live/${number}`);
  if (!view || view.view === card.dataset.view) return;
  const image = Object.assign(new Image(), { alt: "Live picture", src: `/live/${number}.jpg?view=${view.view}` });
  await image.decode();
  // The picture, its outlines and its key change together, so a click always means the frame on the screen.
  const frame = $(".frame", card);
  $("img", frame).replaceWith(image);
  drawMarks(frame, view, view.size);
  card.dataset.view = view.view;
  frame.hidden = false;
}
