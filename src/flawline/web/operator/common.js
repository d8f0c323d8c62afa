// What the parts of the page share.
// Names of cameras, classes and files are the user's text: they go through textContent alone.

export const $ = (selector, root = document) => root.querySelector(selector);
export const copy = (template) => $(template).content.firstElementChild.cloneNode(true);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const localTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** A reason's class or fault, with the number of its stops if there are several. */
export const formatLabel = ({ label, stop_count }) => (stop_count > 1 ? `${label} ×${stop_count}` : label);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Setting the same text again would make a screen reader repeat it. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** The reply's JSON. Throws an error whose message is fit for the operator. */
async function ask(path, seconds, request = {}) {
  let reply, body;
  try {
    reply = await fetch(path, { ...request, signal: AbortSignal.timeout(1000 * seconds) });
    body = await reply.json();
  } catch {
    throw new Error("No answer from flawline watch");
  }
  if (!reply.ok) throw new Error(body.error);
  return body;
}

export const get = (path, seconds = 10) => ask(path, seconds);
export const post = (path, body) =>
  ask(path, 20, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// A new log numbers its events from 1 again, so the time is part of a picture's address.
export const thumbnailOf = (event) => `/tile/${event.id}.jpg?${encodeURIComponent(event.time)}`;

let noticeTimer;

/** A passing message. With `undo`, it has a button that calls that. */
export function notify(text, undo = null) {
  const hide = () => ($("#notice").hidden = true);
  $("#notice span").textContent = text;
  $("#notice button").hidden = !undo;
  $("#notice button").onclick = undo;
  $("#notice").hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(hide, 8000);
}

/** Lay an element over a box of a picture that is `width` by `height` pixels. */
export function place(target, [left, top, right, bottom], [width, height]) {
  target.style.left = `${(100 * left) / width}%`;
  target.style.top = `${(100 * top) / height}%`;
  target.style.width = `${(100 * (right - left)) / width}%`;
  target.style.height = `${(100 * (bottom - top)) / height}%`;
}

/** Draw the findings, and the inspected region if that is not everything. The pixels stay as they are. */
export function drawMarks(frame, { outlines, inspected }, size) {
  const [width, height] = size;
  const marks = outlines.map(({ label, level, box }) => {
    const [left, top, , bottom] = box;
    const mark = element("div", "", "outline");
    mark.dataset.level = level;
    mark.append(element("b", label));
    // The label goes where the picture has room for it.
    mark.classList.toggle("high", top < 0.15 * height);
    mark.classList.toggle("tall", top < 0.15 * height && bottom > 0.85 * height);
    mark.classList.toggle("far", left > 0.7 * width);
    place(mark, box, size);
    return mark;
  });
  if (inspected && String(inspected) !== String([0, 0, width, height])) {
    marks.push(element("div", "", "inspected"));
    place(marks.at(-1), inspected, size);
  }
  frame.style.setProperty("--ratio", width / height);
  $(".marks", frame).replaceChildren(...marks);
}
