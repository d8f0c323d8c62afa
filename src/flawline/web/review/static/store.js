// What is known of the task, and every change to it. Changes are sent in order, and each can be undone.

import { get, post } from "./api.js";
import { toast } from "./dom.js";

export const task = {};

/** Sends `task` when that has been read again, `cards` with the ids that changed, and `history`. */
export const news = new EventTarget();

export const history = { done: [], undone: [] };

let queue = Promise.resolve();

export async function readTask() {
  Object.assign(task, await get("state"));
  news.dispatchEvent(new Event("task"));
}

export function defectClasses() {
  return task.classes[task.main].filter((name) => name !== task.normal);
}

/** `change` is as web/review/editing.py describes it. */
export function edit(change) {
  return inTurn(async () => {
    const saved = await editsChanged(post("edit", change));
    remember(stepFor(saved.edit, saved.words));
  });
}

/** Undo an edit from an image's own list, which may be of another day. */
export function withdraw(old) {
  return inTurn(async () => {
    const saved = await editsChanged(post("undo", { edit: old.id }));
    remember(stepFor(saved.edit, `Withdrew: ${old.words}`));
  });
}

/** Write dotted keys to params.yaml. */
export function configure(values, words) {
  // Writing gives back the values that were replaced, so undo and redo are the same act.
  const flip = async () => {
    values = (await post("settings", { values })).before;
    await readTask();
  };
  return inTurn(async () => {
    await flip();
    remember({ words, flip });
  });
}

export const undo = () => inTurn(() => move(history.done, history.undone, "Undone"));
export const redo = () => inTurn(() => move(history.undone, history.done, "Redone"));

/** Run `job` after all that was asked for before it. */
export function inTurn(job) {
  const result = queue.then(job);
  queue = result.catch(() => {});
  return result;
}

function stepFor(id, words) {
  // The file is only added to: an undo is an edit of its own, and undoing that one is a redo.
  const flip = async () => {
    id = (await editsChanged(post("undo", { edit: id }))).edit;
  };
  return { words, flip };
}

async function editsChanged(sending) {
  const saved = await sending;
  await readTask();
  news.dispatchEvent(new CustomEvent("cards", { detail: new Set(saved.changed) }));
  return saved;
}

function remember(step) {
  history.done.push(step);
  history.undone.length = 0;
  news.dispatchEvent(new Event("history"));
  toast(step.words);
}

async function move(from, to, verb) {
  const step = from.at(-1);
  if (!step) return;
  await step.flip();
  to.push(from.pop());
  news.dispatchEvent(new Event("history"));
  toast(`${verb}: ${step.words}`);
}
