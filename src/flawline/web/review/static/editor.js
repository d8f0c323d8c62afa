// One picture, large: which it is, the tool in hand, and what can be done to it.

import { get } from "./api.js";
import { find, toast } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { showSide } from "./side.js";
import { Stage } from "./stage.js";
import { configure, defectClasses, edit, inTurn, news, task } from "./store.js";

const dialog = find("#editor");
const stage = new Stage(find("#stage"), drawn);
let ids = [];
let place = 0;

/** The side panel and the keys act through this. */
const editor = {
  stage,
  card: null, // the one on the screen, which is always the one that an edit goes to
  pen: null, // the class of the next mark
  wholeGroup: false,

  change(change) {
    return edit({ ids: [editor.card.id], size: editor.card.size, ...change });
  },

  /** In turn, so that keys pressed in a hurry each act on the picture that follows from the one before. */
  step(by) {
    return inTurn(() => goTo(place + by));
  },

  async callSound() {
    const { id, findings } = editor.card;
    await editor.change({ sound: true, reject: findings.map((each) => each.key) });
    if (editor.card.id === id) await editor.step(1);
  },

  accept(finding) {
    // A model that began from sound images calls everything `defect`, which need not be one of the user's classes.
    const label = defectClasses().includes(finding.label) ? finding.label : editor.pen;
    return editor.change({ mark: [{ label, box: finding.box }], reject: [finding.key] });
  },

  /** With its last finding rejected, an image that shows no defect is sound. */
  reject(finding) {
    const { findings, classes } = editor.card;
    const sound = findings.length === 1 && classes[task.main].every((name) => name === task.normal);
    return editor.change({ reject: [finding.key], sound });
  },

  setLabel(head, name) {
    return editor.change({ labels: { [head]: name }, whole_group: editor.wholeGroup && Boolean(editor.card.group) });
  },

  /** For a classifier this labels the image. For a detector it chooses what the next mark is. */
  chooseClass(name) {
    editor.pen = name;
    showSide(editor);
    if (task.mode !== "detector") return editor.setLabel(task.main, name);
  },

  useTool(tool) {
    if (task.mode === "whole" && (tool === "box" || tool === "brush")) return;
    stage.tool = stage.element.dataset.tool = tool;
    for (const each of dialog.querySelectorAll("#tools [data-tool]")) {
      each.setAttribute("aria-pressed", each.dataset.tool === tool);
    }
    find("#brush-size").hidden = tool !== "brush";
    if (editor.card) showSide(editor);
  },

  setBrush(pixels) {
    find("#brush-size").value = pixels; // The slider holds it within its range.
    stage.brush = find("#brush-size").valueAsNumber;
  },
};

export async function openEditor(all, id) {
  ids = all;
  editor.pen ??= defectClasses()[0] ?? "defect";
  for (const tool of ["box", "brush"]) find(`#tools [data-tool=${tool}]`).hidden = task.mode === "whole";
  if (!editor.card) editor.useTool(task.mode === "detector" ? "box" : "move");
  await goTo(ids.indexOf(id));
  dialog.showModal();
  stage.fit();
  stage.element.focus();
}

async function goTo(wanted) {
  if (wanted < 0 || wanted >= ids.length) return;
  [editor.card] = await get("cards", { ids: ids[wanted], ask: true });
  place = wanted;
  show();
}

function show() {
  const { card } = editor;
  find("#editor-name").textContent = card.name;
  find("#editor-place").textContent = [`${place + 1} of ${ids.length.toLocaleString("en")}`, card.group].filter(Boolean).join(" · ");
  find("#previous").disabled = place === 0;
  find("#next").disabled = place === ids.length - 1;
  stage.show(card, Array.isArray(task.roi) && task.roi);
  showSide(editor);
}

async function drawn(tool, shape) {
  if (editor.card.fault) return toast(editor.card.fault, true);
  if (tool !== "region") return editor.change({ mark: [{ label: editor.pen, ...shape }] });
  await configure({ "image.roi": shape.box.map(Math.round) }, "Only this region is inspected, in every image");
}

news.addEventListener("cards", (event) => {
  if (dialog.open && event.detail.has(editor.card.id)) inTurn(() => goTo(place));
});
news.addEventListener("task", () => dialog.open && show());

for (const each of dialog.querySelectorAll("#tools [data-tool]")) {
  each.addEventListener("click", () => editor.useTool(each.dataset.tool));
}
find("#close").addEventListener("click", () => dialog.close());
find("#previous").addEventListener("click", () => editor.step(-1));
find("#next").addEventListener("click", () => editor.step(1));
find("#zoom-in").addEventListener("click", () => stage.zoomBy(1.5));
find("#zoom-out").addEventListener("click", () => stage.zoomBy(1 / 1.5));
find("#zoom-fit").addEventListener("click", () => stage.fit());
find("#brush-size").addEventListener("input", (event) => editor.setBrush(event.target.value));
listenForKeys(dialog, editor);
