// Starts the page, and does what its screens share: switching, notices, undo and errors.

import { get } from "./api.js";
import { button, fill, find, html, toast } from "./dom.js";
import { showGallery } from "./gallery.js";
import { isTyping } from "./keys.js";
import { follow } from "./model.js";
import { configure, history, news, readTask, redo, task, undo } from "./store.js";
import { showThreshold } from "./threshold.js";

const SCREENS = { images: showGallery, threshold: showThreshold, model: follow };
const declined = new Set(); // advice, by its words

function currentScreen() {
  const name = location.hash.slice(1);
  return Object.hasOwn(SCREENS, name) ? name : "images";
}

function showScreen() {
  for (const name of Object.keys(SCREENS)) {
    find(`#${name}-screen`).hidden = name !== currentScreen();
    find(`nav a[href="#${name}"]`).setAttribute("aria-current", name === currentScreen());
  }
  return SCREENS[currentScreen()]();
}

async function showNotices() {
  if (find("#editor").open) return; // They cannot be seen, and the advice takes a moment to work out.
  const advice = (await get("advice")).filter(({ words }) => !declined.has(words));
  const notices = advice.map(({ words, action, values }) => [
    html("span", {}, words),
    button(action, () => configure(values, "Saved. Retrain to apply it")),
    button("Not now", () => declined.add(words) && showNotices()),
  ]);
  fill(find("#notices"), [...task.warnings, ...notices].map((each) => html("p", { class: "notice" }, each)));
}

function showHistory() {
  for (const each of document.querySelectorAll(".undo")) each.disabled = !history.done.length;
  for (const each of document.querySelectorAll(".redo")) each.disabled = !history.undone.length;
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(event.reason.message, true);
});
addEventListener("hashchange", showScreen);
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || (isTyping(event) && event.target.type === "search")) return;
  const action = { z: event.shiftKey ? redo : undo, y: redo }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});
for (const each of document.querySelectorAll(".undo")) each.addEventListener("click", undo);
for (const each of document.querySelectorAll(".redo")) each.addEventListener("click", redo);
news.addEventListener("history", showHistory);
news.addEventListener("task", showNotices);
find("#editor").addEventListener("close", showNotices);

async function start() {
  showHistory();
  await readTask();
  find("#task").textContent = task.task;
  document.title = `${task.task} · Flawline review`;
  await Promise.all([showScreen(), follow()]);
}

start();
