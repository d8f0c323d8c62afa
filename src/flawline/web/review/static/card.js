// How one picture is drawn and described, in the gallery and in the editor alike.

import { html, svg } from "./dom.js";
import { task } from "./store.js";

// The reasons for a look that get a flag, and its tone.
const FLAGS = {
  missed: ["Missed", "bad"],
  false: ["False alarm", ""],
  doubtful: ["Doubtful label", ""],
  waiting: ["Needs a look", ""],
  unplaced: ["Not marked", "plain"],
  line: ["From the line", "plain"],
  left: ["Left out", "plain"],
};

export function flagOf(card) {
  if (card.fault) return html("span", { class: "flag bad" }, "Cannot be read");
  const [words, tone] = FLAGS[card.views[0]] ?? [];
  return words && html("span", { class: `flag ${tone}` }, words);
}

export function labelOf(card) {
  const main = card.classes[task.main];
  if (task.heads.length === 1 && main[0] === task.normal) return "Sound";
  return task.heads.flatMap((head) => card.classes[head]).join(", ") || "No label";
}

/** The strongest finding that awaits an answer. */
export function openFinding(card) {
  return card.findings.find((each) => !each.marked);
}

export function rectangle([left, top, right, bottom], attributes) {
  return svg("rect", { x: left, y: top, width: right - left, height: bottom - top, ...attributes });
}

export function pictureOf(card, small) {
  const [width, height] = card.size;
  const href = small ? `${card.picture}&small` : card.picture;
  return !card.fault && svg("image", { href, width, height, preserveAspectRatio: "none" });
}

export function overlayOf(card) {
  const corrected = card.corrections.filter((each) => each.box);
  return svg(
    "g",
    { class: "drawn" },
    corrected.map((each) => rectangle(each.box, { class: "said" })),
    card.findings.map((each) => rectangle(each.box, { class: "finding", "data-key": each.key })),
    card.marks.map((each) => svg("path", { class: "mark", d: each.outline, "data-key": each.key })),
  );
}
