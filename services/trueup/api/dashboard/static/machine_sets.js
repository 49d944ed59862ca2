// MachineSets, and one of them with its boot images and its races.
//
// The API reads its whole history to find races. So one request serves all the sets, and is
// repeated only when a boot image changes or the user asks.

import { get, paced, temporary } from "./client.js";
import { badge, facts, fill, h, place, problem, timelineLink } from "./dom.js";
import { explanation } from "./explanation.js";
import { raceList } from "./races.js";
import { clock, counted, number, spaced } from "./words.js";

const RACES = { sinceSeconds: 86_400, limit: 200 };
const BADGE_STATES = {
  Current: "updated",
  Updating: "updating",
  Unmanaged: "unpooled",
  Skipped: "blocked",
  Failed: "degraded",
};

export class MachineSetsView {
  #sets = [];
  #chosen;
  #racesFor = null;
  #races = { items: [] };
  #list = h("ul.builds", { "aria-label": "MachineSets" });
  #head = h("div");
  #why = h("div.why");
  #taken = h("span.quiet");
  #raced = h("div");
  #detail = h(
    "div.stack",
    h("section.card", { "aria-label": "MachineSet" }, this.#head, this.#why),
    h(
      "section.card",
      { "aria-label": "Races" },
      h(
        "div.head",
        h("h2", "Races"),
        this.#taken,
        h("button", { onclick: () => this.#loadRaces() }, "Refresh"),
      ),
      this.#raced,
    ),
  );
  #none = h("p.card.quiet", "There are no MachineSets.");
  #missing = h("p.card");

  element = h("div", this.#none, h("div.beside", this.#list, this.#detail, this.#missing));

  show({ machineSets: sets }, asked) {
    const keyed = (key) => sets.find((set) => set.key === key);
    const chosen = asked.set ? keyed(asked.set) : (keyed(this.#chosen?.key) ?? sets[0]);
    if (chosen?.key !== this.#chosen?.key) fill(this.#why);
    [this.#sets, this.#chosen] = [sets, chosen];
    this.#none.hidden = Boolean(chosen || asked.set);
    this.#missing.hidden = Boolean(chosen || !asked.set);
    fill(this.#missing, "No such MachineSet: ", h("code", asked.set), ".");
    this.#draw();
    this.#explain();

    const images = JSON.stringify(sets.map((set) => [set.image, set.madeFrom.map(([it]) => it)]));
    if (sets.length && images !== this.#racesFor) this.#loadRaces();
    this.#racesFor = images;
  }

  leave() {
    this.#racesFor = null;
  }

  #draw() {
    const [chosen, { items, more, error, asked }] = [this.#chosen, this.#races];
    const racesOf = ({ key }) => items.filter((race) => concerns(race, key));
    fill(
      this.#list,
      this.#sets.map((set) => entry(set, set === chosen, racesOf(set).length)),
    );
    this.#detail.hidden = !chosen;
    if (!chosen) return;
    const own = racesOf(chosen);
    const found = own.length ? "In the last day" : "None found in the last day";
    fill(this.#head, head(chosen));
    fill(this.#taken, asked ? `${found}, as of ${clock(asked)}` : !error && "Loading…");
    fill(
      this.#raced,
      error && problem(error),
      own.length > 0 && raceList(own),
      more && h("p.quiet", "The fleet has older ones: ", h("code.command", "trueup races")),
    );
  }

  #explain = paced(async () => {
    const key = this.#chosen?.key;
    const why = key && (await explanation("MachineSet", key));
    if (key === this.#chosen?.key) fill(this.#why, why);
  });

  #loadRaces = paced(async () => {
    const asked = new Date();
    try {
      this.#races = { ...(await get("trueup/v1/races", RACES)), asked };
    } catch (error) {
      this.#races = { items: [], error };
      if (temporary(error)) this.#racesFor = null;
    }
    this.#draw();
  });
}

function concerns({ over, stale }, key) {
  return [over, stale].some((it) => it.kind === "MachineSet" && it.key === key);
}

const nameOf = ({ key }) => key.slice(key.indexOf("/") + 1);

function badges({ state, reason, tooOld }) {
  // With no stream at all, nobody has asked for boot images to be kept current.
  const known = reason === "NoStream" ? ["unpooled", "No stream"] : [BADGE_STATES[state], state];
  return [
    state ? badge(...known) : badge("waiting", "Not checked"),
    tooOld && badge("degraded", "Too old"),
  ];
}

function tally({ ready, replicas }) {
  if (ready === null) return `${counted(replicas, "replica")} in a cluster`;
  return `${number(ready)} of ${number(replicas)} ready`;
}

function entry(set, chosen, races) {
  const link = { href: place({ view: "machines", set: set.key }), "aria-current": chosen };
  const marks = h("span.marks", badges(set), races > 0 && badge("degraded", counted(races, "race")));
  const parts = [h("span.name", nameOf(set)), marks, h("small", tally(set))];
  return h("li", h("a.card", link, parts, h("small.name", set.image)));
}

function head(set) {
  const { key, image, reason, madeFrom } = set;
  const made = madeFrom.map(([from, count]) =>
    h(
      "p",
      `${number(count)} from `,
      from ? h("code", from) : "an image that is not named",
      from !== image && h("span.quiet", ", which the set no longer uses"),
    ),
  );
  return [
    h("div.head", h("h2", nameOf(set)), badges(set), timelineLink("MachineSet", key)),
    facts({
      Namespace: key.split("/")[0],
      "Boot image": image ? h("code", image) : "None is named.",
      "Not updated": reason !== "NoStream" && spaced(reason),
      Machines: made.length > 0 && made,
    }),
  ];
}
