// A name that is too long for its place loses the parts that it shares with others, and keeps those that tell it apart.

// "layer.3" and "MatMul_1" are one part each.
const nameParts = (name) => name.split(/(?<=[/ ])|(?<=[._])(?!\d)|(?=#)/);
const partKey = (part) => part.replace(/[/ ._]$/, "");
const withEllipses = (parts) => parts.map((part, i) => part || (parts[i - 1] === "" ? "" : "…")).join("");

/** Gives a function from one of `names` to ever shorter forms of it. A part goes only if the rest still identify it. */
function shortener(names) {
  let holders;
  const findHolders = () => {
    const found = new Map();
    for (const name of names)
      for (const key of nameParts(name).map(partKey)) found.set(key, (found.get(key) ?? new Set()).add(name));
    return found;
  };
  const countHolding = (parts) => {
    const sets = parts.map((part) => holders.get(partKey(part)) ?? new Set()).sort((a, b) => a.size - b.size);
    return sets.length ? [...sets[0]].filter((name) => sets.every((set) => set.has(name))).length : Infinity;
  };
  return function* (name) {
    yield name;
    holders ??= findHolders();
    let parts = nameParts(name);
    const alike = countHolding(parts);
    for (let position = 0; position < parts.length; position++) {
      const fewer = parts.with(position, "");
      if (countHolding(fewer.filter(Boolean)) > alike) continue;
      parts = fewer;
      yield withEllipses(parts);
    }
    // The last resort cuts long words, and keeps the numbers.
    yield withEllipses(parts).replace(/([a-z]{4})[a-z]{3,}/gi, "$1…");
  };
}

const nameFitter = {
  forms: new WeakMap(),
  ruler: document.createElement("canvas").getContext("2d"),
  observer: new ResizeObserver((entries) => {
    const fitted = entries.map(({ target, contentRect }) => [target, nameFitter.choose(target, contentRect.width)]);
    for (const [element, form] of fitted) if (form != null) element.firstChild.textContent = form;
  }),
  /** The longest form that fits, or else the shortest. */
  choose(element, width) {
    if (!element.isConnected) this.observer.unobserve(element);
    if (!width) return null;
    const { fontWeight, fontSize, fontFamily } = getComputedStyle(element);
    this.ruler.font = `${fontWeight} ${fontSize} ${fontFamily}`;
    let form;
    for (form of this.forms.get(element)()) if (this.ruler.measureText(form).width + 1 <= width) break;
    return form;
  },
};

/** One line that fills its parent's width. `suffix` is shown only beside the whole name. */
function fittedName(name, shorten, { suffix = "", style } = {}) {
  const full = name + suffix;
  const element = html("span", { class: classes("clip-start", style), title: full }, html("bdi", { dir: "ltr" }, full));
  nameFitter.forms.set(element, function* () {
    yield full;
    yield* shorten(name);
  });
  nameFitter.observer.observe(element);
  return element;
}
