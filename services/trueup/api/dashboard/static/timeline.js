// Who wrote what, and the races among them. The API reads its whole history to answer, so this
// view is a snapshot, and says when it was taken.

import { get, temporary } from "./client.js";
import { fill, h, place, problem } from "./dom.js";
import { lanes } from "./lanes.js";
import { raceList } from "./races.js";
import { clock } from "./words.js";

const SPANS = { 900: "Last 15 minutes", 3600: "Last hour", 86400: "Last day", 604800: "Last week" };
const WRITES = 300;
const RACES = 10;

export class TimelineView {
  #fleet;
  #about = {};
  #asked = null;
  #version;
  #error = null;
  #title = h("div.head");
  #taken = h("span.quiet");
  #span = h(
    "select",
    { "aria-label": "How far back", onchange: () => this.#load() },
    Object.entries(SPANS).map(([value, text]) =>
      h("option", { value, selected: value === "3600" }, text),
    ),
  );
  #hide = h("input", { type: "checkbox", role: "switch", onchange: () => this.#load() });
  #body = h("div.stack");

  element = h(
    "div",
    h(
      "div.tools",
      this.#title,
      this.#taken,
      h("label.switch", this.#hide, "Hide internal records"),
      this.#span,
      h("button", { onclick: () => this.#load() }, "Refresh"),
    ),
    this.#body,
  );

  show(fleet, { kind, key }) {
    const about = kind && key ? { kind, key } : {};
    const moved = about.kind !== this.#about.kind || about.key !== this.#about.key;
    [this.#fleet, this.#about] = [fleet, about];
    const whole = h("a", { href: place({ view: "timeline" }) }, "Whole fleet");
    fill(this.#title, about.kind ? [h("h2", `${kind}/${key}`), whole] : h("h2", "Whole fleet"));
    if (!this.#asked || moved || (this.#error && temporary(this.#error))) this.#load();
    else this.#showAge();
  }

  leave() {
    this.#asked = null;
  }

  async #load() {
    const [asked, about] = [(this.#asked = new Date()), this.#about];
    const [sinceSeconds, internal] = [this.#span.value, !this.#hide.checked];
    [this.#version, this.#error] = [this.#fleet.version, null];
    this.#body.replaceChildren(h("p.card.quiet", "Loading…"));
    this.#showAge();
    const [parts, error] = await Promise.all([
      get("trueup/v1/timeline", { ...about, sinceSeconds, internal, limit: WRITES }),
      // The newest writes may be far newer than the last race.
      get("trueup/v1/races", { ...about, sinceSeconds, limit: RACES }),
    ]).then(
      ([timeline, found]) => [[races(found), handoffs(timeline, this.#fleet, internal)], null],
      (error) => [[h("div.card", problem(error))], error],
    );
    if (asked !== this.#asked) return;
    this.#error = error;
    this.#body.replaceChildren(...parts);
    this.#showAge();
  }

  #showAge() {
    const behind = this.#version === this.#fleet.version ? "" : "; there are newer writes";
    fill(this.#taken, !this.#error && `As of ${clock(this.#asked)}${behind}`);
  }
}

function handoffs(timeline, fleet, internal) {
  const key = "Newest first. A line joins each write to the one that caused it.";
  const more =
    timeline.more && ` Only the newest ${WRITES} are shown; trueup timeline goes further back.`;
  return h(
    "section.card",
    { "aria-label": "Handoffs" },
    h("div.head", h("h2", "Handoffs"), timeline.writes.length > 0 && h("span.quiet", key, more)),
    timeline.writes.length
      ? lanes(timeline, fleet)
      : h("p.quiet", `${internal ? "Nothing" : "No API object"} was written in this time.`),
  );
}

function races({ items, more }) {
  const none = !items.length && h("span.quiet", "None that matters in this time.");
  return h(
    "section.card",
    { "aria-label": "Races" },
    h("div.head", h("h2", "Races"), none),
    !none && raceList(items),
    more && h("p.quiet", "There are older ones: ", h("code.command", "trueup races")),
  );
}
