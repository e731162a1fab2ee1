// Making elements. Strings only ever become text nodes, so a name is never read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The content security policy refuses a style attribute, but not these calls.
    else if (name === "style") for (const [key, part] of Object.entries(value)) element.style.setProperty(key, part);
    else element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Children may nest in arrays; null, undefined and false are left out. */
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (attributes, ...children) => html("button", { type: "button", ...attributes }, children);
const classes = (...names) => names.filter(Boolean).join(" ");

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sum = (values) => values.reduce((total, value) => total + value, 0);
// Math.max(...values) overflows the stack on a long list.
const greatest = (values) => values.reduce((best, value) => Math.max(best, value), -Infinity);
const least = (values) => values.reduce((best, value) => Math.min(best, value), Infinity);
const greatestBy = (items, measure) =>
  items.reduce((best, item) => (measure(item) > measure(best) ? item : best), items[0]);

function onWidthChange(element, draw) {
  let drawnWidth = 0;
  new ResizeObserver(() => {
    // Drawing changes heights, which an observer must not do from inside its own callback.
    requestAnimationFrame(() => {
      // By now the element may be hidden, or replaced by the next selection's.
      if (!element.clientWidth || element.clientWidth === drawnWidth) return;
      drawnWidth = element.clientWidth;
      draw();
    });
  }).observe(element);
}

const tooltip = {
  element: document.getElementById("tooltip"),
  show(event, lines) {
    const box = setChildren(
      this.element,
      lines.filter(Boolean).map((line) => html("div", {}, line)),
    );
    box.hidden = false;
    const below = event.clientY + 16;
    box.style.left = `${clamp(event.clientX + 12, 4, innerWidth - box.offsetWidth - 20)}px`;
    box.style.top = `${below + box.offsetHeight < innerHeight ? below : event.clientY - box.offsetHeight - 10}px`;
  },
  hide() {
    this.element.hidden = true;
  },
  /** Attributes that give an element a tooltip. */
  on(lines) {
    return { onpointermove: (event) => this.show(event, lines()), onpointerleave: () => this.hide() };
  },
};
