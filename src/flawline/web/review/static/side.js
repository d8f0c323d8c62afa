// The editor's side panel: what is known of the picture, and the buttons that change it.

import { flagOf, labelOf, openFinding } from "./card.js";
import { button, fill, find, html, option } from "./dom.js";
import { KEYS } from "./keys.js";
import { configure, defectClasses, task, withdraw } from "./store.js";

const NEW_CLASS = "\n"; // As an option's value: no class can be called this.

const keyList = html(
  "details",
  { id: "keys" },
  html("summary", {}, "Keys"),
  html("dl", {}, KEYS.map(([keys, words]) => [html("dt", {}, keys), html("dd", {}, words)])),
);

export function showSide(editor) {
  const parts = [region, verdict, findings, classes, marks, attributes, corrections, edits];
  fill(find("#side"), parts.map((part) => part(editor)), keyList);
}

function section(title, ...children) {
  return html("section", {}, title && html("h3", {}, title), children);
}

function keyed(words, key) {
  return [words, key && html("kbd", { "aria-hidden": "true" }, key)];
}

/** A row that thickens its shape on the picture while it is pointed at. */
function rowFor(key, ...children) {
  const light = (on) => () => find(`#stage [data-key="${key}"]`)?.classList.toggle("lit", on);
  return html("li", { onpointerenter: light(true), onpointerleave: light(false), onfocusin: light(true), onfocusout: light(false) }, children);
}

function askForClass() {
  return prompt("The new class's name")?.trim();
}

function region({ stage }) {
  if (stage.tool !== "region") return null;
  const fromFile = typeof task.roi === "string" && ` It is now the mask ${task.roi}, which a box would replace.`;
  return section(
    "Region of interest",
    html("p", {}, "Drag a box round the part to inspect. It holds for every image, from the next training.", fromFile),
    task.roi && button("Inspect the whole image", () => configure({ "image.roi": null }, "The whole image is inspected")),
  );
}

function verdict(editor) {
  const { card } = editor;
  const leftOut = card.views.includes("left");
  const words = task.heads.length > 1 ? "" : labelOf(card);
  return section(
    "",
    html("div", { class: "row spread" }, html("span", { class: "verdict" }, words), flagOf(card)),
    card.fault && html("p", { class: "notice bad" }, card.fault),
    html(
      "div",
      { class: "row" },
      task.normal && button(keyed("It is sound", "S"), editor.callSound, { class: !card.marks.length && "primary" }),
      button(leftOut ? "Bring back" : "Leave out", () => editor.change({ left_out: !leftOut })),
    ),
  );
}

function findings(editor) {
  const { opinion, findings } = editor.card;
  if (!opinion || opinion.score === null) return null;
  const rows = findings.map((each) => {
    const isNext = each === openFinding(editor.card);
    const choices = [
      task.mode !== "whole" && button(keyed("Accept", isNext && "A"), () => editor.accept(each)),
      button(keyed("Reject", isNext && "R"), () => editor.reject(each)),
    ];
    const words = html("span", {}, `${each.label} `, html("small", {}, each.score.toFixed(2)));
    return rowFor(each.key, words, each.marked ? html("small", {}, "on a mark") : choices);
  });
  const said = `${opinion.source} ${opinion.alarm ? "alarms" : "does not alarm"}, with a score of ${opinion.score.toFixed(2)}.`;
  return section("Findings", html("small", {}, said), html("ul", {}, rows));
}

function classes(editor) {
  if (task.heads.length > 1) return null;
  const marking = task.mode === "detector";
  const names = marking ? [...new Set([...defectClasses(), editor.pen])] : defectClasses();
  const isOn = (name) => (marking ? name === editor.pen : editor.card.classes[task.main].includes(name));
  const chips = names.map((name, index) =>
    button(keyed(name, index < 9 && String(index + 1)), () => editor.chooseClass(name), { "aria-pressed": String(isOn(name)) }),
  );
  const add = () => {
    const name = askForClass();
    return name && editor.chooseClass(name);
  };
  return section(
    marking ? "Mark as" : "Class",
    html("div", { class: "chips" }, chips, button("New class…", add)),
    marking && !editor.card.marks.length && html("small", {}, "Mark every defect in the picture. All the rest is taken for sound."),
    !marking && [!task.normal && saidOf(editor.card, task.main), wholeGroup(editor)],
  );
}

function marks(editor) {
  const rows = editor.card.marks.map(({ key, label }) => {
    const rename = (event) => editor.change({ erase: [key], mark: [{ like: key, label: event.target.value }] });
    const names = [...new Set([label, ...defectClasses(), editor.pen])].map((name) => option(name, name));
    return rowFor(
      key,
      html("select", { onchange: rename, "aria-label": "This mark's class" }, names),
      button("Erase", () => editor.change({ erase: [key] })),
    );
  });
  return rows.length && section("Marks", html("ul", {}, rows));
}

function attributes(editor) {
  if (task.heads.length === 1) return null;
  const fields = task.heads.map((head) => {
    const onchange = ({ target }) => {
      const name = target.value === NEW_CLASS ? askForClass() : target.value;
      return name === undefined ? showSide(editor) : editor.setLabel(head, name);
    };
    const values = task.classes[head].map((name) => option(name, name, editor.card.classes[head].includes(name)));
    const choice = html("select", { onchange, "aria-label": head }, option("", "unknown"), values, option(NEW_CLASS, "New…"));
    return html("label", { class: "field" }, html("span", {}, head, saidOf(editor.card, head)), choice);
  });
  return section("Attributes", wholeGroup(editor), fields);
}

function saidOf({ opinion }, head) {
  const label = opinion?.labels[head];
  return label && html("div", {}, html("small", {}, `Model: ${label}, ${Math.round(100 * opinion.confidences[head])}%`));
}

function wholeGroup(editor) {
  const { group } = editor.card;
  const onchange = (event) => (editor.wholeGroup = event.target.checked);
  const tick = html("input", { type: "checkbox", checked: editor.wholeGroup, onchange });
  return task.groups[group] > 1 && html("label", {}, tick, ` Set for all ${task.groups[group]} images of ${group}`);
}

function corrections({ card }) {
  const rows = card.corrections.map(({ label, box }) => {
    const what = label === task.normal ? "sound" : label;
    return html("p", {}, `The operator called ${box ? "the dotted box" : "the whole frame"} ${what}.`);
  });
  return rows.length && section("At the line", rows);
}

function edits({ card }) {
  const rows = card.edits.toReversed().map((each) => {
    const when = new Date(each.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const words = html("span", {}, each.words, html("br"), html("small", {}, when));
    return html("li", {}, words, button("Withdraw", () => withdraw(each)));
  });
  return rows.length && section("Edits", html("ul", {}, rows));
}
