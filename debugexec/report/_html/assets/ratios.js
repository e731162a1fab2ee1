// Ratios of B's time to A's, on a log scale around 1, so that half and double lie equally far from it.

const ratioText = (ratio) => `${ratio < 0.01 ? quantity(ratio, 2) : fixed(ratio, 3)}×`;
const boundText = (ratio) => fixed(ratio, ratio < 10 ? 3 : 1);
const intervalText = (row) => `${boundText(row.low)} to ${boundText(row.high)}`;

function ratioScale(ratios) {
  const [low, high] = [Math.min(least(ratios), 0.9), Math.max(greatest(ratios), 1.1)];
  const margin = (high / low) ** 0.06;
  const scale = logScale(low / margin, high * margin);
  return high / low < 5 ? { ...scale, ticks: linearScale(scale.low, scale.high).ticks } : scale;
}

/** A table column that draws each row's `ratio`, with its interval where it has `low` and `high`. */
function ratioPlotColumn(rows, tone) {
  const width = 150;
  const ratios = rows.flatMap((row) => [row.ratio, row.low, row.high]).filter((ratio) => ratio > 0);
  const scale = ratioScale(ratios.flatMap((ratio) => [ratio, 1 / ratio]));
  const toX = (ratio) => 5 + scale.at(ratio) * (width - 10);
  const plot = (_, row) =>
    svg(
      "svg",
      { width, height: ROW_HEIGHT - 1, "aria-hidden": "true" },
      line(toX(1), 0, toX(1), ROW_HEIGHT, "axis"),
      line(toX(row.low ?? 1), 22, toX(row.high ?? row.ratio), 22, "whisker"),
      svg("circle", { class: tone(row), cx: toX(row.ratio), cy: 22, r: 4 }),
    );
  return { ...numberColumn("Faster · slower", (row) => row.ratio, plot, width), centred: true };
}
