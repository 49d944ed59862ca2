// What governs a pool's rollout, in the order in which a change meets each: its build, and then
// the limits of its RolloutPolicies. See limits.py.

import { buildBadge } from "./builds.js";
import { badge, facts, h, place } from "./dom.js";
import { counted, length, moment, number } from "./words.js";

const LEGEND = "◆ marks a labelled node";
const STEP_STATES = { passed: "updated", current: "updating", later: "waiting", idle: "waiting" };

export function limits(pool, builds) {
  const { promotion, steps, gates, zones, failures } = pool.limits;
  // The pool's explanation, just below, already has the words of its main cause.
  const cause = pool.conditions.find(({ type }) => type === "Updated")?.message;
  const unsaid = (message) => message && message !== cause && h("span", message);
  const build = builds.find(({ name }) => name === pool.build);
  const rows = {
    Build: build && buildRow(build, pool.keepsImage),
    After: promotion && promotionRow(promotion, unsaid),
    Canaries: steps && [steps.map(step), steps.some((it) => it.labelled) && h("span.quiet", LEGEND)],
    Gates: gates && gatesRow(gates, unsaid),
    Zones: zones && zonesRow(zones),
    Failures: failures && failuresRow(failures),
  };
  return Object.values(rows).some(Boolean) && facts(rows);
}

function buildRow(build, kept) {
  return [
    buildBadge(build),
    h("a", { href: place({ view: "builds", build: build.name }) }, build.name),
    kept && h("span.quiet", "kept from an earlier config, as the changes since need no build"),
  ];
}

function promotionRow({ after, wait, letGo }, unsaid) {
  const earlier = after.map(({ pool, delay }) => `pool ${pool}${delay ? `, plus ${delay}` : ""}`);
  return [
    wait && badge("blocked", "Waiting"),
    letGo && badge("updated", "Promoted"),
    h("span", earlier.join("; ")),
    unsaid(wait),
  ];
}

function step({ nodes, soakSeconds, labelled, state, reached, soaksUntil }) {
  const size = counted(nodes, labelled ? "labelled node" : "node");
  const soak = soakSeconds > 0 ? `, soak ${length(soakSeconds)}` : "";
  const words = {
    passed: `${size}, passed`,
    current: soaksUntil
      ? `${size}, soaking until ${moment(soaksUntil)}`
      : `${number(reached)} of ${size}${soak}`,
  };
  return badge(STEP_STATES[state], words[state] ?? size + soak);
}

function gatesRow({ urls, asking, refusal }, unsaid) {
  return [
    refusal ? badge("blocked", "Closed") : asking && badge("updating", "Asking"),
    urls.map((url) => h("code", url)),
    unsaid(refusal),
  ];
}

function zonesRow({ keys: [first, ...others], oneAtATime }) {
  return [
    h("span", "by ", h("code", first), oneAtATime && ", one at a time"),
    others.map((key) => h("span", "and by ", h("code", key))),
  ];
}

function failuresRow({ failed, allowed, halted }) {
  return [
    halted && badge("degraded", "Halted"),
    h("span", `${number(failed)} failed, ${number(allowed)} allowed`),
  ];
}

/** The words beside a zone's tiles. `nodes` are all of the pool's nodes in it. */
export function zoneHeading({ name, unavailable, budget, hasTurn }, nodes) {
  const updated = nodes.filter(({ state }) => state === "updated").length;
  const used = budget !== null && ` · ${number(unavailable)} of ${number(budget)} out`;
  return [
    h("b", name === null ? "No label" : name || "Empty label"),
    hasTurn && badge("updating", "In progress"),
    h("small", `${number(updated)} of ${number(nodes.length)} updated`, used),
  ];
}
