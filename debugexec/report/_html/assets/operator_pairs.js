// The page of two `debugexec opperf` runs, side by side.

function operatorPairsSummary(data, rows) {
  const compared = rows.filter((row) => row.ratio != null);
  const extreme = (title, row) => [title, ratioText(row.ratio), showNodeButton(row.index, row.op)];
  const typical = Math.exp(sum(compared.map((row) => Math.log(row.ratio))) / compared.length);
  return section(
    "summary",
    "Summary",
    tiles([
      ["Typical B ÷ A", ratioText(typical), "geometric mean, forward"],
      extreme(
        "Lowest ratio",
        greatestBy(compared, (row) => -row.ratio),
      ),
      extreme(
        "Highest ratio",
        greatestBy(compared, (row) => row.ratio),
      ),
      ["Compared", whole(data.compared), `of ${counted(rows.length, "input")}`],
    ]),
    notes([...data.above, ...data.below]),
  );
}

function operatorPairsSection(rows) {
  const side = (name) => ({
    ...numberColumn(`${name.toUpperCase()} forward`, (row) => row[name]?.avg_time_forward, fromMs, 72),
    cell: (row) => (row[name]?.error ? badge("error", "bad") : known(row[name]?.avg_time_forward, fromMs)),
  });
  const backward = (row) =>
    row.backward_ratio != null && html("span", { class: "clip second" }, `back ${ratioText(row.backward_ratio)}`);
  return tableSection({
    title: "Operators",
    noun: "result",
    items: rows,
    words: operatorWords,
    sortBy: "B ÷ A",
    columns: [
      ...operatorColumns(rows).slice(0, 2),
      side("a"),
      side("b"),
      vital(
        numberColumn(
          "B ÷ A",
          (row) => row.ratio,
          (ratio, row) => [ratioText(ratio), backward(row)],
          84,
        ),
      ),
      ratioPlotColumn(rows, (row) => (row.ratio > 1 ? "warm" : "gain")),
    ],
  });
}

function buildPage(data) {
  const rows = data.results.map((result, index) => ({ ...result, index }));
  selection.offer(
    rows,
    greatestBy(rows, (row) => row.ratio ?? 0),
    "result",
  );
  return {
    sections: [operatorPairsSummary(data, rows), operatorPairsSection(rows)],
    inspect: (row) => [
      operatorHead(row),
      operatorBlock("A", row.a, data.a.conditions.peak),
      operatorBlock("B", row.b, data.b.conditions.peak),
    ],
  };
}
