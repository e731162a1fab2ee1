// Scales, axes and the frame that the charts share.

/** A scale maps a value to 0..1, and gives about `count` round values to label. */
function linearScale(low, high) {
  // Halves, because the span of a float64 tensor can overflow.
  const halfSpan = high / 2 - low / 2 || 0.5;
  const ticks = (count, leastStep = 0) => {
    const rough = Math.max(2 * (halfSpan / Math.max(count, 2)), leastStep);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= rough * 0.8) ?? 10);
    const first = Math.ceil(low / step);
    const length = clamp(Math.floor(high / step + 1e-9) - first + 1 || 0, 0, 40);
    return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(12)));
  };
  return { low, high, ticks, at: (value) => (value / 2 - low / 2) / halfSpan };
}

function logScale(low, high) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  const ticks = (count) => {
    const stride = Math.ceil((to - from) / Math.max(count, 2)) || 1;
    const factors = (to - from) * 3 <= count + 1 ? [1, 2, 5] : [1];
    const found = [];
    for (let power = Math.floor(from / stride) * stride; power <= to; power += stride) {
      found.push(...factors.map((factor) => Number(`${factor}e${power}`)));
    }
    return found.filter((value) => value >= low && value <= high);
  };
  return { low, high, ticks, at: (value) => (Math.log10(value) - from) / (to - from || 1) };
}

const label = (x, y, text, anchor = "middle", style = null) =>
  svg("text", { x, y, "text-anchor": anchor, class: style }, text);
const line = (x1, y1, x2, y2, style) => svg("line", { x1, y1, x2, y2, class: style });

/** Axes in a picture of this size. `x` and `y` are each {scale, title, show}; `y.title` sits above its axis. */
function plotFrame(width, height, x, y, { left = 46, top = 26 } = {}) {
  const [right, bottom] = [width - 14, height - 36];
  const toX = (value) => left + x.scale.at(value) * (right - left);
  const toY = (value) => bottom - y.scale.at(value) * (bottom - top);
  const tickText = (axis, value) => (axis.show ?? ((tick) => quantity(tick, 6)))(value);
  const picture = svg(
    "svg",
    { width, height, "aria-hidden": "true" },
    y.scale
      .ticks((bottom - top) / 30, y.leastStep)
      .map((value) => [
        line(left, toY(value), right, toY(value), "gridline"),
        label(left - 7, toY(value) + 4, tickText(y, value), "end"),
      ]),
    x.scale
      .ticks((right - left) / 75, x.leastStep)
      .map((value) => [
        line(toX(value), bottom, toX(value), bottom + 4, "axis"),
        label(toX(value), bottom + 16, tickText(x, value), toX(value) > width - 22 ? "end" : "middle"),
      ]),
    line(left, bottom, right, bottom, "axis"),
    label((left + right) / 2, height - 3, x.title),
    label(0, 11, y.title, "start"),
  );
  const add = (...shapes) => picture.appendChild(svg("g", {}, shapes));
  return { picture, add, toX, toY, left, right, top, bottom };
}

/**
 * A chart whose marks can be selected. `draw(width)` gives {frame, pick(x, y), cursor(item)}.
 * `describe(item)` is the tooltip's lines. The arrow keys go through `items`.
 */
function selectableChart({ name, height, items, draw, describe }) {
  let drawn, cursorLayer;
  const under = (event) => {
    const box = element.getBoundingClientRect();
    return drawn?.pick(event.clientX - box.left, event.clientY - box.top);
  };
  const element = html("div", {
    class: "chart pickable",
    style: { height: `${height}px` },
    tabindex: 0,
    role: "group",
    "aria-label": `${name}. The left and right arrows select a ${selection.noun}.`,
    onkeydown: (event) => selection.step(event, items),
    onclick: (event) => under(event) && selection.choose(under(event)),
    onpointermove: (event) => (under(event) ? tooltip.show(event, describe(under(event))) : tooltip.hide()),
    onpointerleave: () => tooltip.hide(),
  });
  const refresh = () => drawn && setChildren(cursorLayer, selection.current && drawn.cursor(selection.current));
  onWidthChange(element, () => {
    drawn = draw(element.clientWidth);
    cursorLayer = drawn.frame.add();
    setChildren(element, drawn.frame.picture);
    refresh();
  });
  selection.watch(refresh);
  return { element, refresh };
}
