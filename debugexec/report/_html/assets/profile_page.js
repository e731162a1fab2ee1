// The page of an ordinary dump.

function buildPage(data) {
  const { folded, views } = profileViews(data);
  return { sections: [profileSummary(data, folded), views], inspect: (node) => inspectProfiledNode(node, data) };
}
