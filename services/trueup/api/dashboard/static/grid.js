// A pool's nodes as tiles, by zone if it has zones. The grid is one stop for the Tab key, and the
// arrows move within it.

import { arrange, fill, h, place } from "./dom.js";
import { zoneHeading } from "./limits.js";
import { STATES, byName, spaced } from "./words.js";

const MOST_NAMED = 48; // More tiles than this are drawn small, with only their signs.
const MOST_DRAWN = 10000; // A browser is too slow with more tiles than this.
const USUAL = new Set(["updated", "waiting"]);

export class Grid {
  #tiles = new Map();
  #groups = new Map();
  #shown = [];
  #tabStop = null;
  #grid = h("div.groups", {
    role: "toolbar",
    "aria-label": "Nodes",
    onclick: ({ target }) => this.#open(target.closest(".tile")),
    onfocusin: ({ target }) => this.#setTabStop(target),
    onkeydown: (event) => this.#move(event),
  });
  #note = h("p.quiet");

  element = h("div", this.#grid, this.#note);

  show(nodes, passes, chosen, zones = []) {
    const passing = nodes.filter(passes);
    const drawn = mostNotable(passing).sort((a, b) => byName(a.name, b.name));
    const tiles = new Map(drawn.map(({ name }) => [name, this.#tiles.get(name) ?? new Tile(name)]));
    this.#tiles = tiles;
    const tile = (node) => tiles.get(node.name).show(node, node.name === chosen);
    const [all, shown] = [nodes, drawn].map((some) => Map.groupBy(some, (node) => node.zone));
    const [before, small] = [this.#groups, passing.length > MOST_NAMED];
    this.#groups = new Map();
    for (const zone of zones.length ? zones : [null]) {
      const name = zone?.name ?? null;
      if (!shown.has(name)) continue;
      const group = before.get(name) ?? new Group();
      group.show(zone && zoneHeading(zone, all.get(name)), shown.get(name).map(tile), small);
      this.#groups.set(name, group);
    }
    const groups = [...this.#groups.values()];
    this.#shown = groups.flatMap((group) => group.tiles);
    this.#grid.hidden = !passing.length;
    arrange(
      this.#grid,
      groups.map((group) => group.element),
    );
    this.#setTabStop(this.#shown.includes(this.#tabStop) ? this.#tabStop : this.#shown[0]);
    const filtered = passing.length < nodes.length;
    fill(
      this.#note,
      filtered && `The filter shows ${passing.length} of ${nodes.length} nodes. `,
      drawn.length < passing.length && `Only ${MOST_DRAWN} are drawn; filter to find the others.`,
    );
  }

  #open(tile) {
    if (tile) location.hash = place({ view: "fleet", node: tile.value });
  }

  #setTabStop(tile) {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    if (tile) tile.tabIndex = 0;
    this.#tabStop = tile;
  }

  #move(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const [at, last] = [this.#shown.indexOf(event.target), this.#shown.length - 1];
    const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (index === undefined && !down) return;
    event.preventDefault();
    (down ? this.#below(event.target, down) : this.#shown[index])?.focus();
  }

  /** The tile that is this many rows further down, or the last one of a shorter row. */
  #below(tile, down) {
    const rows = [...this.#groups.values()].flatMap((group) => group.rows());
    const at = rows.findIndex((row) => row.includes(tile));
    return rows[at + down]?.[rows[at].indexOf(tile)] ?? rows[at + down]?.at(-1);
  }
}

/** If there are too many to draw, those that are neither updated nor waiting come first. */
function mostNotable(nodes) {
  const byUsual = Map.groupBy(nodes, ({ state }) => USUAL.has(state));
  return [false, true].flatMap((usual) => byUsual.get(usual) ?? []).slice(0, MOST_DRAWN);
}

/** The tiles of one zone, or of a whole pool that has no zones. */
class Group {
  tiles = [];
  #heading = h("div.zone");
  #grid = h("div.grid");

  element = h("div.group", this.#heading, this.#grid);

  show(heading, tiles, small) {
    this.tiles = tiles;
    this.#heading.hidden = !heading;
    fill(this.#heading, heading);
    this.#grid.classList.toggle("small", small);
    arrange(this.#grid, tiles);
  }

  rows() {
    const width = getComputedStyle(this.#grid).gridTemplateColumns.split(" ").length;
    return [...Map.groupBy(this.tiles, (_, index) => Math.floor(index / width)).values()];
  }
}

class Tile {
  #node;
  #chosen;
  #words = h("small");
  #element;

  constructor(name) {
    const parts = [h("span.sign"), h("span.name", name), this.#words];
    this.#element = h("button.tile", { value: name, tabindex: -1 }, parts);
  }

  /** The feed replaces only the nodes that change, so most calls touch nothing. */
  show(node, chosen) {
    const element = this.#element;
    if (node !== this.#node) {
      const reason = spaced(node.reason);
      element.dataset.state = node.state;
      const why = reason && ` (${reason.toLowerCase()})`;
      element.title = `${node.name}: ${STATES[node.state]}${why}${node.canary ? ", canary" : ""}`;
      element.classList.toggle("canary", node.canary);
      element.setAttribute("aria-label", element.title);
      this.#words.textContent = reason || STATES[node.state];
    }
    if (chosen !== this.#chosen) element.setAttribute("aria-current", chosen);
    [this.#node, this.#chosen] = [node, chosen];
    return element;
  }
}
