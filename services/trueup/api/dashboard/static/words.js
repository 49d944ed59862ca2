// How states, counts and times are put into words.

/** A node's states, as in tiles.py. parts.css gives each a sign as well as a colour. */
export const STATES = {
  updated: "Updated",
  updating: "Updating",
  waiting: "Waiting",
  blocked: "Blocked",
  silent: "Silent",
  degraded: "Degraded",
  unpooled: "In no pool",
};

/** Puts worker-2 before worker-10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** `RollingBack` becomes `Rolling back`. */
export function spaced(word) {
  return word.replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`);
}

export function number(value) {
  return value.toLocaleString("en");
}

export function counted(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function clock(time, options = {}) {
  const parts = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  return new Date(time).toLocaleTimeString("en", { ...parts, ...options });
}

/** The time of day, with the date unless that is today. */
export function moment(time) {
  const day = (date) => date.toLocaleDateString("en", { dateStyle: "medium" });
  return day(new Date(time)) === day(new Date())
    ? clock(time)
    : `${day(new Date(time))}, ${clock(time)}`;
}

export function duration(from, to) {
  const seconds = Math.max(0, Math.round((new Date(to) - new Date(from)) / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/** A length of time as a manifest would give it, such as `1h30m`. */
export function length(seconds) {
  const parts = { h: Math.floor(seconds / 3600), m: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  return Object.entries(parts)
    .map(([unit, amount]) => (amount ? `${number(amount)}${unit}` : ""))
    .join("");
}
