// A race in words, as `trueup races` tells it.

import { h, timelineLink } from "./dom.js";
import { trace } from "./lanes.js";
import { moment, spaced } from "./words.js";

/** The API gives races oldest first, and the page shows them newest first. */
export function raceList(races) {
  return h("ul.causes.races", races.toReversed().map(race));
}

/** A cluster records only whole seconds. */
function gap(ms, coarse) {
  if (!coarse) return `${ms} ms apart`;
  return ms < 500 ? "within a second" : `${Math.round(ms / 1000)} s apart`;
}

function race({ type, fresh, over, stale, rival, gapMs, consequence, advice, command }) {
  const object = timelineLink(over.kind, over.key, `${over.kind}/${over.key}`);
  const apart = gap(Math.abs(gapMs), stale.mirrored || rival.mirrored);
  const sides = `: ${stale.writer} and ${rival.writer}, ${apart}`;
  return h(
    "li",
    h(
      "p",
      h("strong", spaced(fresh ? "FreshRead" : type)),
      " of ",
      object,
      sides,
      h("span.since", `\u00a0· ${moment(stale.time)}`),
    ),
    h("p", consequence),
    advice && h("p.advice", advice, " ", h("code.command", command)),
    h(
      "p.advice.line",
      [stale, rival].map((write) => trace(write, `Trace of ${write.writer}`)),
    ),
  );
}
