// The gallery. It holds the ids of all that match, and fetches cards only as they are scrolled to.

import { get, post } from "./api.js";
import { flagOf, labelOf, overlayOf, pictureOf } from "./card.js";
import { button, count, fill, find, html, option, svg, toast } from "./dom.js";
import { openEditor } from "./editor.js";
import { follow } from "./model.js";
import { edit, inTurn, news, readTask, task } from "./store.js";

const BATCH = 40;
const GUIDES = {
  missed: "Labelled as damaged, but the model does not alarm. Check the mark, or mark more like it.",
  false: "Labelled sound, but the model alarms. Accept a finding that is a real defect, and reject the others.",
  doubtful: "The model is sure of another class. Either may be wrong.",
  waiting: "The operator answered for one place, and the model found others. Say what the whole frame shows.",
  unplaced: "These have a class but no mark. A mark teaches the model much more.",
  line: "Frames that watch kept. One joins the task when it is corrected at the line or labelled here.",
  unlabelled: "These do not train the model until they are marked or called sound.",
  oddest: "The least usual first. A defect that nobody noticed would be near the top.",
};

const filters = find("#filters");
const list = find("#cards");
const selected = new Set();
let view = "";
let ids = [];
let shown = new Map(); // id to <li>, for the first of `ids`
let filling = null;
let lastTicked = null;

/** The order stays as it is while the user works, so that nothing moves under a finger. */
export async function showGallery() {
  const query = currentQuery();
  const found = await get("gallery", query);
  if (JSON.stringify(query) !== JSON.stringify(currentQuery())) return; // A later request is on its way.
  ids = found.ids;
  shown = new Map();
  selected.clear();
  fill(list);
  showViews(found.views);
  showSelection();
  await addBatch();
}

function currentQuery() {
  return { view, ...Object.fromEntries(new FormData(filters)) };
}

function showViews(views) {
  const chips = views
    .filter((each) => each.count || each.view === view)
    .map((each) => {
      const words = [`${each.title} `, html("b", {}, each.count.toLocaleString("en"))];
      return button(words, () => choose(each.view), { "aria-pressed": String(each.view === view) });
    });
  fill(find("#views"), chips);
  const counts = Object.fromEntries(views.map((each) => [each.view, each.count]));
  find("#guide").textContent = guide(counts);
}

function guide(counts) {
  if (!ids.length) return "No image matches.";
  if (view) return GUIDES[view] ?? "";
  if (counts.unlabelled > counts[""] / 2 && task.mode === "detector") {
    return "To start: open three or more damaged images and mark them. Then select the sound ones, call them sound, and press Train.";
  }
  return "Most worth a look first.";
}

function choose(chosen) {
  view = chosen;
  return showGallery();
}

async function addBatch() {
  const into = shown;
  const batch = ids.slice(into.size, into.size + BATCH);
  if (!batch.length || filling === into) return;
  filling = into;
  try {
    const cards = await get("cards", { ids: batch.join(",") });
    if (into !== shown) return; // The list has been read again since.
    for (const card of cards) into.set(card.id, list.appendChild(itemFor(card)));
  } finally {
    if (filling === into) filling = null;
  }
  // Observing afresh reports at once if the end is still in sight, as on a large screen.
  nearTheEnd.unobserve(find("#more"));
  nearTheEnd.observe(find("#more"));
}

const nearTheEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && addBatch(), { rootMargin: "800px" });

function itemFor(card) {
  const [width, height] = card.size;
  const tick = html("input", {
    type: "checkbox",
    checked: selected.has(card.id),
    "aria-label": `Select ${card.name}`,
    onclick: (event) => ticked(card.id, event),
  });
  const caption = [html("b", {}, card.reviewed && "✓ ", labelOf(card)), html("small", {}, card.name)];
  const content = [
    svg("svg", { viewBox: `0 0 ${width} ${height}` }, pictureOf(card, true), overlayOf(card)),
    flagOf(card),
    html("span", { class: "caption" }, caption),
  ];
  const open = button(content, () => openEditor(ids, card.id), { class: "open", title: card.name });
  const style = `--aspect: ${Math.max(0.5, width / height).toFixed(2)}`;
  return html("li", { style, "data-id": card.id }, open, html("label", {}, tick));
}

async function redraw(changed) {
  const stale = [...shown.keys()].filter((id) => changed.has(id));
  for (let start = 0; start < stale.length; start += BATCH) {
    for (const card of await get("cards", { ids: stale.slice(start, start + BATCH).join(",") })) {
      shown.get(card.id)?.replaceChildren(...itemFor(card).children);
    }
  }
  showViews((await get("gallery", currentQuery())).views);
}

/** With Shift, all from the last one that was ticked. */
function ticked(id, event) {
  const places = [id, event.shiftKey && ids.includes(lastTicked) ? lastTicked : id].map((each) => ids.indexOf(each));
  for (const each of ids.slice(Math.min(...places), Math.max(...places) + 1)) {
    if (event.target.checked) selected.add(each);
    else selected.delete(each);
  }
  lastTicked = id;
  showSelection();
}

function select(chosen) {
  selected.clear();
  for (const id of chosen) selected.add(id);
  showSelection();
}

function showSelection() {
  for (const [id, item] of shown) item.querySelector("input").checked = selected.has(id);
  const apply = async (change) => {
    await edit({ ids: [...selected], ...change });
    select([]);
  };
  const setters = task.mode === "detector" ? [] : task.heads;
  find("#bulk").hidden = !selected.size;
  fill(
    find("#bulk"),
    html("b", {}, count(selected.size, "image")),
    task.normal && button("Call sound", () => apply({ sound: true }), { class: "primary", title: "Images labelled as damaged stay so" }),
    setters.map((head) => {
      const onchange = (event) => apply({ labels: { [head]: event.target.value } });
      const classes = task.classes[head].map((name) => option(name, name));
      return html("select", { onchange, "aria-label": `Set ${head}` }, option("", `Set ${head}…`), classes);
    }),
    view === "left" ? button("Bring back", () => apply({ left_out: false })) : button("Leave out", () => apply({ left_out: true })),
    button("Cancel", () => select([])),
  );
}

function showFilters() {
  const { label, group } = filters.elements;
  const classes = task.heads.flatMap((head) =>
    task.classes[head].map((name) => {
      const value = `${head}=${name}`;
      return option(value, task.heads.length > 1 ? `${head}: ${name}` : name, value === label.value);
    }),
  );
  fill(label, option("", "All classes"), classes);
  const groups = Object.keys(task.groups).sort();
  if (group.length !== groups.length + 1) {
    fill(group, option("", "All groups"), groups.map((name) => option(name, name, name === group.value)));
  }
  group.hidden = !groups.length;
}

let typing;
filters.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(showGallery, 150);
});
filters.addEventListener("submit", (event) => event.preventDefault());
find("#select-all").addEventListener("click", () => select(ids));
find("#reload").addEventListener("click", async () => {
  await inTurn(() => post("reload"));
  await readTask();
  await Promise.all([showGallery(), follow()]);
  toast("Up to date");
});

// While the editor is open the gallery is out of sight, and catches up when it closes.
const pending = new Set();
async function catchUp() {
  if (find("#editor").open || !pending.size) return;
  const changed = new Set(pending);
  pending.clear();
  await redraw(changed);
}
find("#editor").addEventListener("close", catchUp);
news.addEventListener("cards", (event) => {
  for (const id of event.detail) pending.add(id);
  return catchUp();
});
news.addEventListener("task", showFilters);
