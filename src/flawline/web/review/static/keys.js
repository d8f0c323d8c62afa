// The editor's keys.

import { openFinding } from "./card.js";
import { defectClasses, inTurn, task } from "./store.js";

export const KEYS = [
  ["← →", "previous and next image"],
  ["S", "call it sound, and go on"],
  ["A R", "accept or reject the first finding"],
  ["1 to 9", "choose a class"],
  ["B P M I", "box, brush, move, region"],
  ["N", "a new box: arrows move it, Shift resizes, Enter keeps it"],
  ["[ ]", "brush size"],
  ["Delete", "erase the last mark"],
  ["+ − 0", "zoom, or use the wheel; Shift and arrows move"],
  ["H", "hold to hide marks and findings"],
  ["Ctrl Z Y", "undo and redo"],
];

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOLS = { b: "box", p: "brush", m: "move", i: "region" };

export function isTyping(event) {
  return event.target.matches("input:not([type=checkbox]), select");
}

export function listenForKeys(dialog, editor) {
  // On the document, since the focus leaves the dialog when the side panel is drawn again.
  document.addEventListener("keydown", (event) => {
    if (!dialog.open || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = editor.stage.placing ? whilePlacing(event, editor.stage) : actionFor(event, editor);
    if (!action) return;
    event.preventDefault();
    action();
  });
  document.addEventListener("keyup", () => editor.stage.element.classList.remove("bare"));
}

function whilePlacing(event, stage) {
  const [across, down] = ARROWS[event.key] ?? [];
  if (event.key in ARROWS) return () => stage.nudge(8 * across, 8 * down, event.shiftKey);
  return { Enter: () => stage.finish(), Escape: () => stage.cancel() }[event.key];
}

function actionFor(event, editor) {
  const { stage } = editor;
  const key = event.key.toLowerCase();
  const [across, down] = ARROWS[event.key] ?? [];
  if (event.key in ARROWS) return () => (event.shiftKey || down ? stage.pan(-80 * across, -80 * down) : editor.step(across));
  if (key in TOOLS) return () => editor.useTool(TOOLS[key]);

  // A key that is held down, or pressed before the last has been saved, must not label images that nobody has seen.
  const once = (act) => async () => {
    const pressedOn = editor.card.id;
    await inTurn(() => {});
    if (!event.repeat && editor.card.id === pressedOn) await act(editor.card);
  };
  if (/^[1-9]$/.test(key)) {
    const name = defectClasses()[key - 1];
    return name && task.heads.length === 1 && once(() => editor.chooseClass(name));
  }
  const erase = once(({ marks }) => marks.length && editor.change({ erase: [marks.at(-1).key] }));
  return {
    s: once(() => task.normal && editor.callSound()),
    a: once((card) => openFinding(card) && task.mode !== "whole" && editor.accept(openFinding(card))),
    r: once((card) => openFinding(card) && editor.reject(openFinding(card))),
    delete: erase,
    backspace: erase,
    n: () => (task.mode !== "whole" || stage.tool === "region") && stage.placeBox(),
    h: () => stage.element.classList.add("bare"),
    "[": () => editor.setBrush(stage.brush / 1.25),
    "]": () => editor.setBrush(stage.brush * 1.25),
    "+": () => stage.zoomBy(1.5),
    "=": () => stage.zoomBy(1.5),
    "-": () => stage.zoomBy(1 / 1.5),
    0: () => stage.fit(),
  }[key];
}
