// The page of a live run: its entry functions and their curves, then the usual views of one route.

/** `columns` are [header, cells] pairs, of which the first holds the names. */
function entriesTable(columns) {
  const row = (name, position) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, verbatim(name)),
      columns.slice(1).map(([, cells]) => html("td", {}, cells[position])),
    );
  const headers = columns.map(([header]) => html("th", { scope: "col" }, header));
  const table = html("table", {}, html("thead", {}, html("tr", {}, headers)), html("tbody", {}, columns[0][1].map(row)));
  return html("div", { class: "entries", tabindex: 0, role: "group", "aria-label": "Entry functions" }, table);
}

function liveSummary(data) {
  const { wall_us: wallUs, outside_model_us: outsideUs, first_call_us: firstUs } = data;
  const calls = sum(data.entries.map((entry) => entry.calls));
  const watched = data.nonfinite_examined;
  return section(
    "summary",
    "Summary",
    alarmBanner(data),
    tiles([
      ["Live run", duration(wallUs), "from attaching to detaching"],
      ["In the model", duration(data.in_calls_us), counted(calls, "call")],
      [
        "Outside the model",
        known(outsideUs, duration),
        outsideUs == null ? "not known, as calls may overlap" : firstUs > 0 && `${duration(firstUs)} before the first call`,
      ],
      calls > 0 &&
        !data.nan_found && ["NaN", watched ? "None" : MISSING, watched ? "found by the watch" : "not watched for"],
    ]),
    calls ? entriesTable(data.entry_columns) : absent("No function of a VM was called. Nothing was measured."),
    data.entry_notes.map((line) => note(line)),
    notes([...data.footnotes, ...data.omissions, `Dump: ${data.dump}.`]),
  );
}

function routeSection(data, tree) {
  return section(
    "route",
    "Entry",
    heading(verbatim(`One call of ${data.entry}`)),
    data.route_lines.map((line) => html("p", {}, line)),
    data.total_us > 0 && html("div", { class: "pair ruled" }, hottestBlock(data, tree), adviceBlock(data)),
  );
}

function buildPage(data) {
  const { folded, views } = profileViews(data);
  const inspect = (node) => {
    const [head, ...blocks] = inspectProfiledNode(node, data);
    return [head, nestingBlock(node, data), nodeGrowthBlock(node, data), blocks];
  };
  const called = data.entry != null && [growthSection(data), routeSection(data, folded)];
  return { sections: [liveSummary(data), called, views], inspect };
}

function nestingBlock(node, data) {
  const inside = data.nodes.filter((each) => each.parent === node.index);
  if (node.parent != null) return block("Ran inside", nodeLinks([selection.byIndex.get(node.parent)]));
  const whole = () => `With these it takes ${duration(node.mean_us + node.nested_us)}. Its own times leave them out.`;
  return inside.length > 0 && block("Nested kernels", nodeLinks(inside), note(whole()));
}
