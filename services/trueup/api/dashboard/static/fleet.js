// The pools, each with its nodes, and the panel for one node.

import { rolloutCauses } from "./change_words.js";
import { paced } from "./client.js";
import { arrange, badge, facts, fill, h, place, timelineLink } from "./dom.js";
import { explanation } from "./explanation.js";
import { Grid } from "./grid.js";
import { limits } from "./limits.js";
import { NodePanel } from "./node.js";
import { STATES, number } from "./words.js";

const MAX_RESERVED_HEIGHT = 120; // Pixels.

export class FleetView {
  #cards = new Map();
  #only = null;
  #fleet;
  #chosen;

  #search = h("input", {
    type: "search",
    placeholder: "Find a node",
    "aria-label": "Find a node",
    oninput: () => this.#draw(),
  });
  #filters = new Map(Object.keys(STATES).map((state) => [state, this.#filter(state)]));
  #list = h("div.stack");
  #panel = new NodePanel(() => this.#close());

  element = h(
    "div.split",
    { onkeydown: (event) => event.key === "Escape" && this.#chosen && this.#close() },
    h(
      "div",
      h(
        "div.tools",
        h("div.filters", { role: "group", "aria-label": "Show only" }, [...this.#filters.values()]),
        this.#search,
      ),
      this.#list,
    ),
    this.#panel.element,
  );

  show(fleet, { node }) {
    [this.#fleet, this.#chosen] = [fleet, node];
    this.#draw();
    this.#panel.show(fleet, node);
    this.#explain();
  }

  #filter(state) {
    const onclick = () => {
      this.#only = this.#only === state ? null : state;
      this.#draw();
    };
    return h("button", { "data-state": state, onclick });
  }

  #draw() {
    const nodes = [...this.#fleet.nodes.values()];
    const [byState, byPool] = ["state", "pool"].map((key) => Map.groupBy(nodes, (n) => n[key]));
    for (const [state, button] of this.#filters) {
      const count = byState.get(state)?.length ?? 0;
      fill(button, h("span.sign"), STATES[state], " ", h("b", number(count)));
      button.setAttribute("aria-pressed", state === this.#only);
      button.classList.toggle("none", count === 0);
      button.hidden = state === "unpooled" && !count && state !== this.#only;
    }

    const text = this.#search.value.trim().toLowerCase();
    const passes = (node) => (!this.#only || node.state === this.#only) && node.name.includes(text);
    const pools = [...this.#fleet.pools, ...(byPool.has("") ? [{ name: "" }] : [])];
    this.#cards = new Map(pools.map(({ name }) => [name, this.#cards.get(name) ?? new Card()]));
    const rollouts = new Map(Object.entries(this.#fleet.rollouts));
    for (const pool of pools) {
      const card = this.#cards.get(pool.name);
      card.show(pool, byPool.get(pool.name) ?? [], passes, this.#chosen);
      card.showRollout(rollouts.get(pool.name));
      card.showLimits(this.#fleet.builds);
    }
    arrange(
      this.#list,
      [...this.#cards.values()].map((card) => card.element),
    );
  }

  #explain = paced(async () => {
    for (const card of this.#cards.values()) await card.explain();
  });

  #close() {
    this.#list.querySelector(".tile[aria-current=true]")?.focus();
    location.hash = place({ view: "fleet" });
  }
}

/** One pool, or the nodes that are in none. */
class Card {
  #pool;
  #explained;
  #head = h("div.head");
  #bar = h("div.progress", { role: "progressbar", "aria-valuemin": 0 });
  #conditions = h("div");
  #rollout = h("div.rollout", { role: "group", "aria-label": "Rollout" });
  #limits = h("div.limits", { role: "group", "aria-label": "Limits" });
  #why = h("div.why");
  #grid = new Grid();

  element = h(
    "section.card",
    this.#head,
    this.#bar,
    this.#rollout,
    this.#limits,
    this.#why,
    this.#grid.element,
    this.#conditions,
  );

  show(pool, nodes, passes, chosen) {
    this.#pool = pool;
    this.element.setAttribute("aria-label", pool.name ? `Pool ${pool.name}` : "In no pool");
    this.#grid.show(nodes, passes, chosen, pool.limits?.zones?.items);
    this.#bar.hidden = !pool.name || !nodes.length;
    if (!pool.name) {
      fill(this.#head, h("h2", "In no pool"), h("span.quiet", "These keep what they have."));
      return;
    }
    const tally = `${number(pool.updated)} of ${number(pool.nodes)} updated`;
    fill(
      this.#head,
      h("h2", pool.name),
      badges(pool),
      h("span.tally", tally),
      timelineLink("MachineConfigPool", pool.name),
    );
    this.#drawBar(nodes, tally);
    fill(this.#conditions, conditions(pool));
  }

  showRollout(last) {
    const finished = last?.rollout.state === "Completed";
    this.#rollout.hidden = !last || (finished && !last.causes.length);
    this.#rollout.classList.toggle("finished", finished);
    fill(this.#rollout, last && rolloutCauses(last));
  }

  showLimits(builds) {
    fill(this.#limits, this.#pool.name && limits(this.#pool, builds));
  }

  #drawBar(nodes, tally) {
    const byState = Map.groupBy(nodes, (node) => node.state);
    const parts = Object.keys(STATES).map((state) => {
      const part = h("span", { "data-state": state });
      part.style.flexGrow = byState.get(state)?.length ?? 0;
      part.hidden = !byState.has(state);
      return part;
    });
    this.#bar.replaceChildren(...parts);
    this.#bar.setAttribute("aria-label", tally);
    this.#bar.setAttribute("aria-valuemax", this.#pool.nodes);
    this.#bar.setAttribute("aria-valuenow", this.#pool.updated);
  }

  /** An updated pool's explanation changes only with its summary, so it is not asked for again. */
  async explain() {
    const [pool, asked] = [this.#pool, JSON.stringify(this.#pool)];
    if (!pool.name || (isTrue(pool, "Updated") && asked === this.#explained)) return;
    const image = pool.image && h("p.quiet", "Image ", h("code", pool.image));
    const [summary, ...causes] = await explanation("MachineConfigPool", pool.name);
    // Causes come and go during a rollout. Reserving their height keeps the grid from moving.
    const height = Math.min(this.#why.offsetHeight, MAX_RESERVED_HEIGHT);
    this.#why.style.minHeight = isTrue(pool, "Updating") ? `${height}px` : "0px";
    fill(this.#why, summary, image, causes);
    this.#explained = summary.matches(".problem") ? null : asked;
  }
}

function trueConditions(pool) {
  return pool.conditions.filter(({ status }) => status === "True").map(({ type }) => type);
}

const isTrue = (pool, type) => trueConditions(pool).includes(type);

function badges(pool) {
  const found = [
    isTrue(pool, "Updated") && badge("updated", "Updated"),
    isTrue(pool, "Updating") && badge("updating", "Updating"),
    pool.paused && badge("blocked", "Paused"),
    isTrue(pool, "Degraded") && badge("degraded", "Degraded"),
  ];
  return [
    found.some(Boolean) ? found : badge("waiting", "Not updated"),
    pool.notices.NewerImageWaiting && badge("waiting", "Newer image waiting"),
    pool.notices.ImageCheckFailed && badge("blocked", "Image check failed"),
  ];
}

function conditions(pool) {
  const rows = pool.conditions.map(({ type, status, reason, message }) => [
    type,
    [status, reason, message].filter(Boolean).join(" · "),
  ]);
  const summary = h("summary", `Conditions: ${trueConditions(pool).join(", ") || "none is True"}`);
  return h("details.conditions", summary, facts(Object.fromEntries(rows)));
}
