// What a table's search finds. Any name that the page or a text report shows can be pasted into it.

// A module's path is shown with slashes, even where the layer's own name has dots.
const searchable = (text) => text.toLowerCase().replaceAll("/", ".").replace(/\s+/g, " ");

/** Whether `text` holds these pieces, in this order. */
function holdsInOrder(text, pieces) {
  let from = 0;
  return pieces.every((piece) => {
    const at = text.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

/** The words and "quoted phrases" of a query, without the punctuation of a sentence around them. */
function searchTerms(query) {
  const words = query.match(/"[^"]+"|\S+/g) ?? [];
  const bare = words
    .filter((word) => !/^(·|›|\+\d+)$/.test(word))
    .map((word) => word.replace(/^['"`(]+|(['"`),:;]\.?)+$/g, ""));
  // "*" stands for the number of a repeated block, and "…" for what did not fit.
  return (bare.some(Boolean) ? bare : words).map((term) => term.split(/[*…]/));
}

/** Gives a function from a query to the set of items that it finds. `words(item)` is the text to look in. */
function searchOver(items, words, noun) {
  const texts = items.map((item) => searchable(words(item)));
  const byNumber = new RegExp(`\\b${noun}(?:=| #?)([ab]?\\d+)\\b`);
  return (typed) => {
    const query = searchable(typed.trim());
    const number = byNumber.exec(query)?.[1].toUpperCase();
    const terms = searchTerms(query);
    const fits = (item, text) =>
      number
        ? [item.index, item.ownIndex].map(String).includes(number)
        : terms.every((pieces) => holdsInOrder(text, pieces));
    return new Set(items.filter((item, i) => texts[i].includes(query) || fits(item, texts[i])));
  };
}
