// The one selected row, which every view shows and the URL's fragment holds.

const selection = {
  current: null,
  /** False while `current` is only the page's own suggestion. */
  chosen: false,
  /** The index that the fragment asks for, where no item has it. */
  missing: null,
  watchers: [],

  /** Each item has a unique `index`. Call it before any view is made. */
  offer(items, suggestion, noun = "node") {
    Object.assign(this, { items, suggestion, noun });
    this.byIndex = new Map(items.map((item) => [item.index, item]));
    this.positions = new Map(items.map((item, position) => [item, position]));
    this.shortenTitle = shortener(items.map(nodeTitle));
    this.readFragment();
    addEventListener("hashchange", () => this.readFragment());
  },

  readFragment() {
    const index = new RegExp(`^#${this.noun}=([AB]?\\d+)$`).exec(location.hash)?.[1];
    const item = this.byIndex.get(Number(index)) ?? this.byIndex.get(index);
    this.announce(item, item ? null : index);
  },

  /** Null clears the selection. A `passing` choice, as by an arrow key, adds nothing to the history. */
  choose(item, passing = false) {
    const fragment = item ? `#${this.noun}=${item.index}` : "";
    if (fragment !== location.hash) {
      try {
        history[passing ? "replaceState" : "pushState"](null, "", location.href.split("#")[0] + fragment);
      } catch {
        // A sandboxed frame has no history, and Safari rations it. The selection works without.
      }
    }
    this.announce(item);
  },

  announce(item, missing = null) {
    this.chosen = Boolean(item);
    this.missing = missing;
    this.current = item ?? (missing == null ? this.suggestion : null) ?? null;
    for (const watcher of this.watchers) watcher();
  },

  watch(watcher) {
    this.watchers.push(watcher);
  },

  /** Moves through `items` on the keys `back` and `forward`, Page Up and Down, Home and End. */
  step(event, items, back = "ArrowLeft", forward = "ArrowRight") {
    const jump = { [back]: -1, [forward]: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity, Enter: 0 };
    if (!(event.key in jump) || event.altKey || event.metaKey || !items.length) return;
    event.preventDefault();
    this.choose(items[clamp(items.indexOf(this.current) + jump[event.key], 0, items.length - 1)], true);
  },
};
