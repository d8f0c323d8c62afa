// The editor's picture: zooming, moving, and drawing with a mouse, a finger or the keyboard.
// The SVG's own units are the picture's pixels, so a shape needs no converting.

import { overlayOf, pictureOf, rectangle } from "./card.js";
import { fill, svg } from "./dom.js";

const CLOSEST = 40; // screen pixels to one of the picture
const SLIP = 5; // screen pixels; a box smaller than this was a tap

export class Stage {
  tool = "box";
  brush = 14; // screen pixels, so that zooming in gives a finer brush
  #size = [1, 1];
  #centre = [0, 0];
  #zoom = 1;
  #fitted = true;
  #pointers = new Map(); // id to its last place on the screen
  #draft = null; // the shape being drawn: {tool, points}
  #pictureAddress = null;
  #layers = { picture: svg("g"), overlay: svg("g"), draft: svg("g") };

  /** `onShape` gets the tool and either {box} or {stroke, width}. */
  constructor(element, onShape) {
    this.element = element;
    this.onShape = onShape;
    fill(element, Object.values(this.#layers));
    element.addEventListener("pointerdown", (event) => this.#down(event));
    element.addEventListener("pointermove", (event) => this.#move(event));
    element.addEventListener("pointerup", (event) => this.#up(event));
    element.addEventListener("pointercancel", (event) => this.#up(event));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => (this.#fitted ? this.fit() : this.#look())).observe(element);
  }

  /** Pictures of one size keep the zoom, so that one place can be followed from frame to frame. */
  show(card, region) {
    if (card.picture !== this.#pictureAddress) {
      // The thumbnail is at hand already, and stands in while a large picture loads.
      fill(this.#layers.picture, pictureOf(card, true), pictureOf(card, false));
      this.#pictureAddress = card.picture;
      this.cancel();
    }
    const resized = String(card.size) !== String(this.#size);
    this.#size = card.size;
    fill(this.#layers.overlay, region && this.#shade(region), overlayOf(card));
    if (resized || this.#fitted) this.fit();
  }

  fit() {
    const [width, height] = this.#size;
    this.#centre = [width / 2, height / 2];
    this.#zoom = this.#fittingZoom();
    this.#fitted = true;
    this.#look();
  }

  /** The picture's point `about` stays where it is on the screen. */
  zoomBy(factor, about = this.#centre) {
    const zoom = Math.max(this.#fittingZoom(), Math.min(CLOSEST, this.#zoom * factor));
    if (zoom === this.#fittingZoom()) return this.fit();
    this.#centre = about.map((at, axis) => at + ((this.#centre[axis] - at) * this.#zoom) / zoom);
    this.#zoom = zoom;
    this.#fitted = false;
    this.#look();
  }

  /** By screen pixels. */
  pan(across, down) {
    if (this.#fitted) return;
    this.#centre = this.#clamped([this.#centre[0] - across / this.#zoom, this.#centre[1] - down / this.#zoom]);
    this.#look();
  }

  get placing() {
    return Boolean(this.#draft?.byKeys);
  }

  /** A box in the middle of the view, for the keyboard to move. */
  placeBox() {
    const corners = [-30, 30].map((reach) => this.#clamped(this.#centre.map((at) => at + reach / this.#zoom)));
    this.#draft = { tool: this.tool === "region" ? "region" : "box", points: corners, byKeys: true };
    this.#drawDraft();
  }

  /** By screen pixels: the whole of that box or, to resize it, only its far corner. */
  nudge(across, down, resize) {
    const moved = ([x, y]) => this.#clamped([x + across / this.#zoom, y + down / this.#zoom]);
    const [near, far] = this.#draft.points;
    this.#draft.points = [resize ? near : moved(near), moved(far)];
    this.#drawDraft();
  }

  finish() {
    const { tool, points } = this.#draft;
    this.cancel();
    if (tool === "brush") return this.onShape(tool, { stroke: points, width: this.brush / this.#zoom });
    const box = boxOf(points);
    const sides = [box[2] - box[0], box[3] - box[1]].map((side) => side * this.#zoom);
    if (Math.max(...sides) >= SLIP && Math.min(...sides) > 0) return this.onShape(tool, { box });
  }

  cancel() {
    this.#draft = null;
    fill(this.#layers.draft);
  }

  #down(event) {
    this.element.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, [event.clientX, event.clientY]);
    this.cancel(); // A second finger turns drawing into zooming.
    if (this.#pointers.size === 1 && event.button === 0 && this.tool !== "move") {
      this.#draft = { tool: this.tool, points: [this.#pointOf(event.clientX, event.clientY)] };
      this.#drawDraft();
    }
  }

  #move(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = [event.clientX, event.clientY];
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, now);
    if (this.#draft) {
      this.#draft.points.push(this.#pointOf(...now));
      this.#drawDraft();
    } else if (other) {
      const span = (place) => Math.max(1, Math.hypot(place[0] - other[0], place[1] - other[1]));
      this.zoomBy(span(now) / span(before), this.#pointOf((now[0] + other[0]) / 2, (now[1] + other[1]) / 2));
      this.pan((now[0] - before[0]) / 2, (now[1] - before[1]) / 2);
    } else {
      this.pan(now[0] - before[0], now[1] - before[1]);
    }
  }

  #up(event) {
    this.#pointers.delete(event.pointerId);
    if (this.#draft && event.type === "pointerup") return this.finish();
    this.cancel();
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaMode ? event.deltaY * 30 : event.deltaY; // Some browsers count in lines.
    this.zoomBy(Math.exp(-pixels / 400), this.#pointOf(event.clientX, event.clientY));
  }

  #drawDraft() {
    const { tool, points } = this.#draft;
    const shape =
      tool === "brush"
        ? svg("polyline", { class: "stroke", points: [points[0], ...points].join(" "), "stroke-width": this.brush / this.#zoom })
        : rectangle(boxOf(points), { class: tool === "box" ? "mark" : "region" });
    fill(this.#layers.draft, shape);
  }

  #shade([left, top, right, bottom]) {
    const [width, height] = this.#size;
    return svg("path", { class: "outside", d: `M0,0H${width}V${height}H0Z M${left},${top}H${right}V${bottom}H${left}Z` });
  }

  #look() {
    const [width, height] = [this.element.clientWidth / this.#zoom, this.element.clientHeight / this.#zoom];
    if (!width) return; // The editor is closed.
    this.element.setAttribute("viewBox", [this.#centre[0] - width / 2, this.#centre[1] - height / 2, width, height].join(" "));
    this.element.classList.toggle("near", this.#zoom > 4);
  }

  #fittingZoom() {
    return 0.98 * Math.min(this.element.clientWidth / this.#size[0], this.element.clientHeight / this.#size[1]);
  }

  #pointOf(screenX, screenY) {
    const point = new DOMPoint(screenX, screenY).matrixTransform(this.element.getScreenCTM().inverse());
    return this.#clamped([point.x, point.y]);
  }

  #clamped(point) {
    return point.map((at, axis) => Math.max(0, Math.min(this.#size[axis], at)));
  }
}

/** From the first point to the last. */
function boxOf(points) {
  const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}
