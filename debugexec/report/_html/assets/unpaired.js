// Nodes that only one of two runs has. They are rows of the table, after the nodes that were paired.

/** The page numbers its nodes by the other side, so these get an index such as "B12". */
const unpairedRows = (side, nodes) =>
  (nodes ?? []).map((node) => ({ ...node, index: `${side}${node.index}`, ownIndex: node.index, onlyIn: side }));

const onlyInText = (node) => node.onlyIn && `only in ${node.onlyIn}`;

/** A fact for each side that has such nodes, with a button that lists them in the table. */
function unpairedFacts(rows) {
  return ["A", "B"].map((side) => {
    const count = rows.filter((row) => row.onlyIn === side).length;
    const list = button({ class: "link", onclick: () => searchTable(`"only in ${side}"`) }, "list in the table");
    return count > 0 && [`Only in ${side}`, [`${counted(count, "node")}: `, list]];
  });
}

function inspectUnpaired(node) {
  const sharing = selection.items.filter(
    (other) => other.onlyIn !== node.onlyIn && other.layers.some((layer) => node.layers.includes(layer)),
  );
  return [
    inspectorHead(`Node ${node.index} · ${onlyInText(node)}`, nodeTitle(node), node.name),
    block(
      "Status",
      html("p", {}, `This is node ${node.ownIndex} of ${node.onlyIn}. It has no counterpart, so it was not compared.`),
      facts([[`Time in ${node.onlyIn}`, optional(node.time_us, duration)]]),
    ),
    layersBlock(node),
    node.layers.length > 0 && block("Nodes with the same layers", nodeLinks(sharing, "None.")),
  ];
}
