// Image builds, newest first, and one of them with its log.

import { paced, stream } from "./client.js";
import { badge, facts, fill, h, place, timelineLink } from "./dom.js";
import { explanation } from "./explanation.js";
import { counted, duration, moment } from "./words.js";

const LOG_KEPT = 300_000; // Characters. A browser lays out much more than this slowly.
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const BADGE_STATES = {
  Waiting: "waiting",
  Running: "updating",
  Blocked: "blocked",
  Succeeded: "updated",
  Failed: "degraded",
  Interrupted: "unpooled",
};

export class BuildsView {
  #name;
  #list = h("ul.builds", { "aria-label": "Builds" });
  #head = h("div");
  #why = h("div.why");
  #log = new Log();
  #detail = h("section.card", { "aria-label": "Build" }, this.#head, this.#why, this.#log.element);
  #none = h("p.card.quiet", "There are no builds. A MachineOSConfig puts a pool in image mode.");
  #missing = h("p.card");

  element = h("div", this.#none, h("div.beside", this.#list, this.#detail, this.#missing));

  show({ builds, admin }, asked) {
    // The first build shown stays, so that a new one does not take away a log that is being read.
    const named = (name) => builds.find((build) => build.name === name);
    const build = asked.build ? named(asked.build) : (named(this.#name) ?? builds[0]);
    this.#none.hidden = Boolean(build || asked.build);
    this.#missing.hidden = Boolean(build || !asked.build);
    fill(this.#missing, "No such build: ", h("code", asked.build), ". It may have been pruned.");
    this.#detail.hidden = !build;
    fill(
      this.#list,
      builds.map((listed) => entry(listed, listed === build)),
    );
    if (build?.name !== this.#name) fill(this.#why);
    this.#name = build?.name;
    if (!build) return this.leave();
    fill(this.#head, head(build));
    this.#explain();
    if (admin) this.#log.follow(build);
    else this.#log.showNotAllowed();
  }

  leave() {
    this.#log.stop();
  }

  #explain = paced(async () => {
    const name = this.#name;
    const why = name && (await explanation("MachineOSBuild", name));
    if (name === this.#name) fill(this.#why, why);
  });
}

export const buildBadge = ({ state }) => badge(BADGE_STATES[state], state);

const badges = (build) => [
  buildBadge(build),
  (build.isTarget || build.nodes > 0) && badge("updated", "In use"),
];

function use({ isTarget, nodes }) {
  const uses = [isTarget && "the pool's target", nodes > 0 && `on ${counted(nodes, "node")}`];
  return uses.filter(Boolean).join(", ");
}

function entry(build, chosen) {
  const link = { href: place({ view: "builds", build: build.name }), "aria-current": chosen };
  const about = h("small", `${build.pool} · ${moment(build.created)}`);
  const marks = h("span.marks", badges(build));
  return h("li", h("a.card", link, h("span.name", build.name), marks, about));
}

function head(build) {
  const { name, pool, config, started, ended } = build;
  return [
    h("div.head", h("h2", name), badges(build), timelineLink("MachineOSBuild", name)),
    facts({
      Pool: pool,
      Config: h("code", config),
      "In use": use(build),
      Started: started && moment(started),
      Took: started && ended && duration(started, ended),
    }),
  ];
}

class Log {
  #following = null;
  #text = h("pre.log", { tabindex: 0, role: "region", "aria-label": "Log" });
  #note = h("p.quiet");

  element = h("div", h("h3", "Log"), this.#text, this.#note);

  showNotAllowed() {
    this.#text.hidden = true;
    const why =
      "A build can print a file or a credential, so a read-only token does not see its log.";
    fill(this.#note, `${why} Sign out and paste an editor's token to read it.`);
  }

  /** A log that has broken off is fetched again, as is that of a build that has started anew. */
  async follow({ name, started }) {
    if (this.#following?.name === name && this.#following.started === started) return;
    this.stop();
    const abort = new AbortController();
    this.#following = { name, started, abort };
    this.#text.textContent = this.#note.textContent = "";
    try {
      const path = `trueup/v1/builds/${encodeURIComponent(name)}/log`;
      for await (const more of stream(path, { follow: true }, abort.signal)) this.#add(more, name);
      if (!this.#text.textContent) fill(this.#note, "The build printed nothing.");
    } catch (error) {
      if (abort.signal.aborted) return;
      this.#following = null;
      fill(this.#note, h("span.problem", `The log broke off: ${error.message}.`));
    }
  }

  stop() {
    this.#following?.abort.abort();
    this.#following = null;
  }

  #add(more, name) {
    const text = this.#text;
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 20;
    text.append(more.replace(COLOUR_CODES, ""));
    if (text.textContent.length > LOG_KEPT) {
      text.textContent = text.textContent.slice(-LOG_KEPT);
      const command = h("code.command", `trueup logs machineosbuild/${name}`);
      fill(this.#note, "This is only the end of the log. For all of it: ", command);
    }
    if (atEnd) text.scrollTop = text.scrollHeight;
  }
}
