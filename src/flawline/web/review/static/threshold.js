// Histograms of held-out scores, with the threshold as a line through them.

import { get } from "./api.js";
import { count, fill, find, html, svg } from "./dom.js";
import { configure, news } from "./store.js";

const slider = find("#choice");
let chart = null;

export async function showThreshold() {
  const newest = await get("threshold");
  // Drawing the same chart again would move the slider back under the user's hand.
  if (JSON.stringify(newest) === JSON.stringify(chart)) return;
  chart = newest;
  find("#no-threshold").textContent = chart.absent;
  find("#no-threshold").hidden = !chart.absent;
  find("#tuning").hidden = Boolean(chart.absent);
  if (chart.absent) return;

  fill(
    find("#histograms"),
    chart.series.map(histogram),
    html("div", { class: "ends" }, chart.ticks.map((tick) => html("span", {}, tick))),
    html("small", { class: "axis" }, chart.axis),
    html("div", { id: "cut" }, html("span", {}, "alarm")),
  );
  const current = chart.choices.findIndex((choice) => choice.current);
  slider.max = chart.choices.length - 1;
  slider.value = current < 0 ? slider.max / 2 : current;
  const note = "These images were kept out of training, but they also set the threshold, so new ones may do worse.";
  find("#threshold-note").textContent = [note, ...chart.notes].join(" ");
  showChoice();
}

function total({ bars }) {
  return bars.reduce((sum, images) => sum + images, 0);
}

function histogram({ title, bars }, index) {
  // By the square root, or the few images near the threshold would not show beside the many far from it.
  const tallest = Math.sqrt(Math.max(...bars));
  const shapes = bars.map((images, place) => {
    const height = Math.sqrt(images);
    return svg("rect", { x: place + 0.06, y: tallest - height, width: 0.88, height }, svg("title", {}, count(images, "image")));
  });
  const frame = { viewBox: `0 0 ${bars.length} ${tallest}`, preserveAspectRatio: "none" };
  return [
    html("small", {}, title),
    svg("svg", { class: index ? "damaged" : "sound", role: "img", "aria-label": title, ...frame }, shapes),
  ];
}

function placeOf(choice) {
  const [low, high] = chart.range;
  return (choice.at - low) / (high - low);
}

function showChoice() {
  const choice = chart.choices[slider.value];
  const figures = chart.series.map((series, index) =>
    html("p", {}, html("b", {}, `${choice.alarms[index]} of ${total(series)}`), `${series.title}: ${series.alarms}`),
  );
  fill(find("#trade"), figures);
  find("#cut").style.left = `${100 * placeOf(choice)}%`;
  find("#choice-words").textContent = choice.words;
  slider.setAttribute("aria-valuetext", choice.words);
  find("#save-threshold").disabled = choice.current;
}

/** The line can be dragged too, and goes to the nearest choice. */
function drag(event) {
  if (!event.buttons) return;
  const area = event.currentTarget.getBoundingClientRect();
  const gaps = chart.choices.map((choice) => Math.abs(placeOf(choice) - (event.clientX - area.left) / area.width));
  slider.value = gaps.indexOf(Math.min(...gaps));
  showChoice();
}

slider.addEventListener("input", showChoice);
find("#histograms").addEventListener("pointerdown", drag);
find("#histograms").addEventListener("pointermove", drag);
find("#save-threshold").addEventListener("click", () => {
  const choice = chart.choices[slider.value];
  return configure(choice.values, `${choice.words}. Retrain to apply it`);
});
news.addEventListener("task", () => find("#threshold-screen").hidden || showThreshold());
