// Building elements. Text is only ever added as text, so a file's or a class's name cannot become markup.

export const find = (selector) => document.querySelector(selector);

export function html(tag, attributes = {}, ...children) {
  return dressed(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Children may be nested in arrays, and those that are false, null or empty are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function button(words, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, words);
}

export function option(value, words, selected = false) {
  return html("option", { value, selected }, words);
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

let toastTimer;

export function toast(words, isError = false) {
  const element = find("#toast");
  element.textContent = words;
  element.className = isError ? "bad" : "";
  element.togglePopover(false); // Showing it afresh puts it above the editor.
  element.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.togglePopover(false), isError ? 8000 : 1800);
}

function dressed(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}
