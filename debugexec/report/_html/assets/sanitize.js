// The page of one `debugexec sanitize` run. A row is a finding, and a node may have several.

function sanitizeSummary(data) {
  const tone = { faulty: "bad", clean: data.not_examined.length ? "" : "good" }[data.outcome];
  return section(
    "summary",
    "Summary",
    banner(tone, html("p", {}, data.lead[0])),
    tiles([
      ["Findings", whole(data.findings.length), `in ${counted(new Set(data.findings.map((f) => f.index)).size, "node")}`],
      ["Examined", whole(data.examined), `of ${counted(data.calls, "call")}`],
      ["Checked statically", whole(data.checked_statically), "where the TIR is known"],
    ]),
    notes([...data.lead.slice(1), ...data.notes]),
  );
}

function findingsSection(rows) {
  return tableSection({
    title: "Findings",
    noun: "finding",
    items: rows,
    words: (row) => [row.node, row.name, row.kind, row.message, ...row.layers].join(" "),
    columns: [
      vital({ ...numberColumn("#", (row) => row.node, String, 36), ascending: true }),
      nodeColumns(rows)[1],
      vital({ title: "Kind", width: 140, text: true, value: (row) => row.kind, cell: (row) => row.kind }),
      numberColumn("Argument", (row) => row.argument, String, 74),
      numberColumn("Off by", (row) => row.distance, whole),
      numberColumn("Elements", (row) => row.elements, whole, 74),
    ],
  });
}

function buildPage(data) {
  const rows = data.findings.map((finding, index) => ({ ...finding, node: finding.index, index }));
  selection.offer(rows, rows[0], "finding");
  return {
    sections: [sanitizeSummary(data), rows.length > 0 && findingsSection(rows)],
    inspect: (row) => [
      inspectorHead(`Node ${row.node}`, nodeTitle(row), row.name),
      block("Finding", html("p", {}, `It ${row.message}`)),
      layersBlock(row),
    ],
  };
}
