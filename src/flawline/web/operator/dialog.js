// One picture, large, and the operator's answer for it. What it shows never changes while it is open.

import { $, drawMarks, element, get, localTime, notify, place, post } from "./common.js";

const DRAG = 8; // screen pixels that a finger may slip in a tap
const frame = $("dialog .frame");
let model = { classes: [], normal: null, places: false }; // `places`: it says where a defect is
// What is open: an event or a live view as the server describes it, with its `size` once the picture has come.
let subject = null;
let box = null; // the place that the answer is about, in the picture's pixels
let pressed = null;
let opener = null;

export function setModel({ classes, normal, places }) {
  model = { classes, normal, places };
}

export async function openEvent(number) {
  try {
    const event = await get(`/api/events/${number}`);
    const title = event.kind === "report" ? "Marked by hand" : `${event.level.toUpperCase()} ${event.label}`;
    const confidence = event.confidence !== null && `${Math.round(event.confidence * 100)}% sure`;
    const position = event.x !== null && `x ${event.x}, y ${event.y}`;
    const details = [`event ${event.id}`, confidence, position, event.file, event.note];
    open(event, title, details, event.pictured && `/snapshot/${event.id}.jpg`);
  } catch (error) {
    notify(error.message);
  }
}

export async function openView(key) {
  try {
    const view = await post("/api/hold", { view: key });
    open(view, "Still picture", [], `/view/${view.view}.jpg`);
  } catch (error) {
    notify(error.message);
  }
}

function open(described, title, details, picture) {
  subject = { ...described, size: null };
  box = model.places ? (subject.box ?? null) : null;
  $("#title").textContent = `${title} · ${subject.camera}`;
  $("#details").textContent = [localTime(subject.time), ...details].filter(Boolean).join(" · ");
  // No class is chosen for the operator: one hasty Save would teach the model that a tear is sound.
  $("#classes").replaceChildren(...model.classes.map((name) => choice(name, name === subject.correction)));
  $("#error").textContent = "";
  $("#undo").hidden = !subject.correction;
  $("#whole").hidden = !picture || !model.places;
  $("#cancel").textContent = picture ? "Cancel" : "Close";
  for (const part of ["dialog .stage", "fieldset", "#zoom", "#save"]) $(part).hidden = !picture;
  frame.hidden = $("#notice").hidden = true;
  setZoom(false);
  showAnswer();
  if (picture) loadPicture(subject, picture);
  if (!$("dialog").open) opener = document.activeElement;
  // Not modal, which would put the banner and its Acknowledge button out of reach.
  $("main").inert = true;
  $("dialog").show();
  $("dialog").focus();
}

function close() {
  subject = null;
  $("dialog").close();
  $("main").inert = false;
  opener?.focus({ preventScroll: true });
}

function choice(name, checked) {
  const label = element("label", name === model.normal ? `${name} (no damage)` : name);
  label.prepend(Object.assign(element("input"), { type: "radio", name: "label", value: name, checked }));
  return label;
}

async function loadPicture(own, src) {
  const image = Object.assign(new Image(), { id: "snapshot", alt: "The frame", draggable: false, src });
  const loaded = await image.decode().then(() => true, () => false);
  if (own !== subject) return; // another has been opened since
  if (!loaded) return void ($("#error").textContent = "The picture cannot be loaded.");
  subject.size = [image.naturalWidth, image.naturalHeight];
  $("#snapshot").replaceWith(image);
  drawMarks(frame, subject, subject.size);
  frame.hidden = false;
  showAnswer();
}

const chosen = () => $("#classes :checked")?.value;

function showAnswer() {
  const unplaced = model.places && !box && chosen() !== model.normal;
  $("#place").hidden = $("#whole").disabled = !box || !subject.size;
  if (box && subject.size) place($("#place"), box, subject.size);
  $("#save").disabled = !subject.size || !chosen() || Boolean(unplaced);
  $("#hint").textContent = hint(unplaced);
}

function hint(unplaced) {
  if (!subject.size || !model.places) return "";
  if (box) return "The answer is for the blue box. Drag to draw another; it must hold all of the damage.";
  if (unplaced) return "Drag a box round all of the damage, or tap an outline.";
  return "With no box, this says that the whole picture shows no damage.";
}

/** Where a pointer is, in the picture's pixels. */
function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  const within = (share, length) => Math.round(Math.min(Math.max(share, 0), 1) * length);
  return [within((clientX - left) / width, subject.size[0]), within((clientY - top) / height, subject.size[1])];
}

function findingAt([x, y]) {
  return subject.outlines.find(({ box: [left, top, right, bottom] }) => left <= x && x <= right && top <= y && y <= bottom);
}

function boxBetween([x1, y1], [x2, y2]) {
  // A stroke along a straight crack has no width of its own.
  const span = (a, b) => (Math.abs(a - b) < 4 ? [Math.min(a, b) - 2, Math.max(a, b) + 2] : [Math.min(a, b), Math.max(a, b)]);
  const [[left, right], [top, bottom]] = [span(x1, x2), span(y1, y2)];
  return [left, top, right, bottom];
}

function setZoom(zoomed) {
  frame.classList.toggle("zoomed", zoomed);
  $("#zoom").ariaPressed = zoomed;
  if (zoomed) (box ? $("#place") : frame).scrollIntoView({ block: "center", inline: "center" });
}

/** The dialog closes only if the request succeeds. Otherwise it says why, and keeps the answer. */
async function submit(failure, request) {
  const own = subject;
  $("#answer").inert = true;
  $("#error").textContent = "";
  try {
    await request();
    if (own === subject) close();
  } catch (error) {
    if (own === subject) $("#error").textContent = `${failure} ${error.message}`;
    else notify(`${failure} ${error.message}`);
  }
  $("#answer").inert = false;
}

async function save() {
  const answer = { label: chosen(), box };
  const { event } = subject.view
    ? await post("/api/report", { view: subject.view, ...answer })
    : await post("/api/correct", { event: subject.id, time: subject.time, ...answer });
  dispatchEvent(new Event("corrected"));
  notify(`Saved as ${answer.label}.`, () => undo(event).catch((error) => notify(`Not undone. ${error.message}`)));
}

async function undo(event, time = null) {
  await post("/api/undo", { event, time });
  dispatchEvent(new Event("corrected"));
  notify("The correction is undone.");
}

frame.onpointerdown = (event) => {
  if (!model.places || event.button || !event.isPrimary) return;
  pressed = { event, start: pointOf(event), dragged: false };
  frame.setPointerCapture(event.pointerId);
};
frame.onpointermove = (event) => {
  if (!pressed || !event.isPrimary) return;
  pressed.dragged ||= Math.hypot(event.clientX - pressed.event.clientX, event.clientY - pressed.event.clientY) > DRAG;
  if (!pressed.dragged) return;
  box = boxBetween(pressed.start, pointOf(event));
  showAnswer();
};
frame.onpointerup = () => {
  // A bare tap makes no box: training takes all that lies outside one for sound, and a tap tells no size.
  if (pressed && !pressed.dragged) box = findingAt(pressed.start)?.box ?? box;
  showAnswer();
};
frame.onlostpointercapture = () => (pressed = null);

$("#classes").onchange = showAnswer;
$("#zoom").onclick = () => setZoom(!frame.classList.contains("zoomed"));
$("#whole").onclick = () => {
  box = null;
  showAnswer();
};
$("#cancel").onclick = close;
$("#undo").onclick = () => submit("Not undone.", () => undo(subject.id, subject.time));
$("#answer").onsubmit = (event) => {
  event.preventDefault();
  submit("Not saved.", save);
};
addEventListener("keydown", ({ key }) => key === "Escape" && subject && close());
