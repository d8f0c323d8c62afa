// Retraining, the comparison of the new model with the one in use, and going back.

import { get, post } from "./api.js";
import { button, count, fill, find, html } from "./dom.js";
import { inTurn, news, readTask, task } from "./store.js";

let status = null;
let drawn = "";
let timer;

/** Asks how the slow work is going, and goes on asking for as long as there is any. */
export async function follow() {
  clearTimeout(timer);
  const before = status;
  status = await get("progress").catch((error) => {
    if (before?.busy) timer = setTimeout(follow, 5000); // A training outlasts a hiccup of the network.
    throw error;
  });
  clearTimeout(timer);
  if (status.busy || status.unscored) timer = setTimeout(follow, status.busy ? 700 : 3000);
  show();
  find("#scoring").textContent = status.unscored ? `The model has yet to score ${count(status.unscored, "image")}.` : "";
  if (before && before.generation !== status.generation) await readTask();
}

async function press(name) {
  await inTurn(() => post(name));
  await follow();
}

function show() {
  find("#job").hidden = !status.busy;
  find("#job-words").textContent = `${status.words}…`;
  find("#stop").hidden = !status.training;
  if (status.done === null) find("#job-done").removeAttribute("value");
  else find("#job-done").value = status.done;
  for (const name of ["error", "outcome"]) {
    find(`#job-${name}`).textContent = status[name];
    find(`#job-${name}`).hidden = status.busy || !status[name];
  }
  find("#log").hidden = !status.log.length;
  find("#log pre").textContent = status.log.join("\n");
  showRetrain();

  // Drawn only when they change, or a button would be replaced between press and release.
  const panels = JSON.stringify([status.busy, status.versions, status.comparison, status.report]);
  if (panels === drawn) return;
  drawn = panels;
  showCandidate();
  showInUse();
}

function showRetrain() {
  if (!status) return;
  const verb = status.versions.in_use || status.versions.newest ? "Retrain" : "Train";
  const waiting = task.new_edits ? ` (${task.new_edits})` : "";
  find("#retrain").textContent = status.training ? `Training ${Math.round(100 * status.done)}%` : verb + waiting;
  find("#retrain").disabled = status.busy && !status.training;
  find("#retrain").title = task.new_edits ? `Edits since the last training: ${task.new_edits}` : "";
}

function showCandidate() {
  const { comparison, versions, busy } = status;
  const apart = versions.newest && versions.newest !== versions.in_use;
  const panel = find("#candidate");
  panel.hidden = busy || !(apart || comparison);
  if (!comparison) {
    const words = `Version ${versions.newest} was trained last, and is not in use.`;
    const action = versions.in_use
      ? button("Compare it with the one in use", () => press("compare"))
      : button("Use this model", () => press("promote"), { class: "primary" });
    fill(panel, html("div", { class: "row spread" }, words, action));
    return;
  }
  const doubts = comparison.objections;
  const title = apart ? `Version ${versions.newest} is not in use` : `Version ${versions.in_use} against the one before`;
  fill(
    panel,
    html("h3", {}, title),
    apart && doubts.length && html("p", { class: "notice bad" }, doubts.join("\n")),
    comparison.counts.length && table(comparison.counts, apart ? "In use" : "Before"),
    comparison.notes.map((note) => html("small", {}, note)),
    apart &&
      html(
        "div",
        { class: "row spread" },
        doubts.length && html("span", {}, `Version ${versions.in_use} stays in use unless you say otherwise.`),
        doubts.length ? button("Use the new model anyway", () => press("promote")) : button("Use the new model", () => press("promote"), { class: "primary" }),
      ),
  );
}

function table(counts, oldTitle) {
  const rows = counts.map((each) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, each.what),
      html("td", {}, String(each.old)),
      html("td", { class: each.worse && "worse" }, each.worse && "⚠ ", String(each.new)),
      html("td", { class: "quiet" }, String(each.of)),
    ),
  );
  const titles = ["", oldTitle, "New", "Out of"].map((title) => html("th", { scope: "col" }, title));
  return html("table", {}, html("thead", {}, html("tr", {}, titles)), html("tbody", {}, rows));
}

function showInUse() {
  const { in_use: inUse, previous } = status.versions;
  find("#in-use").hidden = !inUse && (status.busy || Boolean(status.versions.newest));
  if (!inUse) return fill(find("#in-use"), "No model is in use yet. Label some images, then press Train.");
  fill(
    find("#in-use"),
    html("h3", {}, `Version ${inUse} is in use`),
    html("p", {}, "Run the line on ", html("code", {}, status.file), ". Training never changes that file until the new model has been compared."),
    html(
      "div",
      { class: "row spread" },
      status.report && html("a", { href: "/report", target: "_blank" }, "Report on the newest model"),
      previous && button(`Go back to version ${previous}`, () => press("back"), { disabled: status.busy }),
    ),
  );
}

find("#retrain").addEventListener("click", () => {
  location.hash = "model";
  return status?.training || press("retrain");
});
find("#stop").addEventListener("click", () => press("stop"));
news.addEventListener("task", showRetrain);
