// The page of `debugexec compare`.

const VERDICT_TONES = { slower: "bad", faster: "good", regression: "bad", "no regression": "good" };
const verdictText = (row) => row.verdict ?? onlyInText(row);
const verdictBadge = (row) => badge(verdictText(row), VERDICT_TONES[row.verdict]);
const verdictFill = (row) => ({ slower: "warm", faster: "gain" })[row.verdict] ?? "plain";
const timeLost = (row) => (row.onlyIn ? null : row.b_us - row.a_us);
const changeText = (us) => (us > 0 ? "+" : "") + duration(us);
const intervalName = (data) => `${quantity(100 * data.confidence)}% interval`;

function comparisonSummary(data) {
  const overall = data.end_to_end;
  const count = (verdict) => whole(data.nodes.filter((node) => node.verdict === verdict).length);
  return section(
    "summary",
    "Summary",
    banner(VERDICT_TONES[data.verdict], html("strong", {}, data.headline[0])),
    tiles([
      ["End to end, A", duration(overall.a_us), "the baseline"],
      ["End to end, B", duration(overall.b_us), verdictBadge(overall)],
      [`B ÷ A, ${intervalName(data)}`, ratioText(overall.ratio), intervalText(overall)],
      [
        "Slower nodes",
        `${count("slower")} of ${whole(data.nodes.length)}`,
        `${count("faster")} faster, ${count("inconclusive")} inconclusive`,
      ],
    ]),
    selection.items.length > data.nodes.length && wideFacts(unpairedFacts(selection.items)),
    notes(data.notes),
  );
}

function ratiosSection(data) {
  const chart = stripChart({
    name: "Time ratios along the run",
    nodes: data.nodes,
    value: (node) => node.ratio,
    base: 1,
    interval: (node) => [node.low, node.high],
    y: {
      scale: ratioScale(data.nodes.flatMap((node) => [node.low, node.high])),
      title: "B ÷ A (log scale)",
      show: (ratio) => `${quantity(ratio)}×`,
    },
    tone: verdictFill,
    describe: (node) => [nodeCaption(node), `${ratioText(node.ratio)} (${intervalText(node)}), ${node.verdict}`],
    height: 240,
  });
  return section(
    "ratios",
    "Ratios",
    heading(
      "Time ratios along the run",
      swatches([
        ["warm", "slower"],
        ["gain", "faster"],
        ["plain", "no change shown"],
      ]),
    ),
    note(`Above 1×, B takes longer than A. Each thin line is a ${intervalName(data)}.`),
    chart.element,
  );
}

function ratioTableSection(data) {
  return tableSection({
    title: "Nodes",
    items: selection.items,
    words: (node) => [nodeWords(node), node.name_a, verdictText(node)].join(" "),
    sortBy: "Change",
    columns: [
      ...nodeColumns(selection.items),
      numberColumn("A", (node) => node.a_us, duration, 56),
      numberColumn("Change", timeLost, changeText, 66),
      numberColumn(
        "B ÷ A",
        (node) => node.ratio,
        (ratio, node) => [ratioText(ratio), html("span", { class: "clip second" }, intervalText(node))],
        100,
      ),
      spare(ratioPlotColumn(data.nodes, verdictFill)),
      vital({ title: "Verdict", text: true, width: 88, value: verdictText, cell: verdictBadge }),
    ],
  });
}

function inspectRatio(node, data) {
  if (node.onlyIn) return inspectUnpaired(node);
  return [
    inspectorHead(`Node ${node.index}`, nodeTitle(node), node.name),
    block(
      "Time",
      facts([
        ["Verdict", verdictBadge(node)],
        ["A", duration(node.a_us)],
        ["B", duration(node.b_us)],
        ["B ÷ A", ratioText(node.ratio)],
        [intervalName(data), intervalText(node)],
        ["Slower means above", ratioText(node.threshold)],
        ["p, corrected", node.p_value < 1e-6 ? "below 1e-6" : quantity(node.p_value, 2)],
        ["Pairs of processes", whole(data.pairs)],
      ]),
    ),
    block(
      "In A",
      facts([
        [`Node ${node.index_a}`, node.name_a],
        ["Matched by", node.matched_by],
      ]),
    ),
    layersBlock(node),
  ];
}

function buildPage(data) {
  const slower = data.nodes.filter((node) => node.verdict === "slower");
  const rows = [...data.nodes, ...unpairedRows("A", data.only_in_a), ...unpairedRows("B", data.only_in_b)];
  selection.offer(rows, greatestBy(slower.length ? slower : data.nodes, timeLost));
  const unmatched = absent("No node of B was matched with one of A, so only the whole model was compared.");
  const views = [
    data.nodes.length ? ratiosSection(data) : section("ratios", "Ratios", heading("Time ratios"), unmatched),
    rows.length > 0 && ratioTableSection(data),
  ];
  return { sections: [comparisonSummary(data), views], inspect: (node) => inspectRatio(node, data) };
}
