// Signing in, the state of the connection, and which view is shown.
//
// A view has an `element` and `show(fleet, parameters)`, which is called for each change to either.

import { BuildsView } from "./builds.js";
import { ChangesView } from "./changes.js";
import { follow, takeFailure, token } from "./client.js";
import { arrange, place } from "./dom.js";
import { FleetView } from "./fleet.js";
import { MachineSetsView } from "./machine_sets.js";
import { finishSignIn, offerProviders } from "./sign_in.js";
import { TimelineView } from "./timeline.js";
import { moment } from "./words.js";

const $ = (selector) => document.querySelector(selector);
const parameters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const views = new Map([
  ["fleet", new FleetView()],
  ["changes", new ChangesView()],
  ["builds", new BuildsView()],
  ["machines", new MachineSetsView()],
  ["timeline", new TimelineView()],
]);

/** The fleet as the feed last described it. `version` rises whenever it may have changed. */
const fleet = {
  pools: [],
  nodes: new Map(),
  builds: [],
  machineSets: [],
  rollouts: {},
  newestChange: 0,
  admin: false,
  revision: 0,
  version: 0,
};
let [liveAt, shown] = [null, null];

function show() {
  if (!liveAt) return;
  const asked = parameters();
  const name = views.has(asked.view) ? asked.view : "fleet";
  if (shown !== views.get(name)) shown?.leave?.();
  shown = views.get(name);
  for (const link of $("nav").children) {
    link.setAttribute("aria-current", link.hash === place({ view: name }) ? "page" : "false");
  }
  arrange($("main"), [shown.element]);
  shown.show(fleet, asked);
}

function onFrame({ nodes = {}, ...frame }, first) {
  const changed = first || frame.revision !== fleet.revision;
  Object.assign(fleet, frame);
  liveAt = new Date();
  if (first) {
    fleet.nodes.clear();
    setConnection("Live");
    $("#user").textContent = `${frame.user}${frame.admin ? "" : " (read-only)"}`;
  }
  for (const [name, tile] of Object.entries(nodes)) {
    const [pool, state, reason, zone, canary] = tile ?? [];
    if (tile) fleet.nodes.set(name, { name, pool, state, reason, zone, canary });
    else fleet.nodes.delete(name);
  }
  fleet.version += changed;
  // A frame proves that the API answers, so a view can now load what it could not before.
  if (takeFailure() || changed || frame.rollouts) show();
}

function onLoss(why) {
  const age = liveAt ? ` What you see is from ${moment(liveAt)} and may be out of date.` : "";
  setConnection("Not live", `No connection: ${why}.${age} Trying again.`);
}

function setConnection(word, warning = "") {
  $("#connection").textContent = word;
  document.body.dataset.connection = warning ? "lost" : "live";
  document.title = warning ? "Not live · trueup" : "trueup";
  $("#lost").hidden = !warning;
  if ($("#lost").textContent !== warning) $("#lost").textContent = warning;
}

/** Keep a token from the address, and take it out so that it is not shared or bookmarked. */
function takeToken() {
  const { token: given, ...rest } = parameters();
  if (given === undefined) return false;
  token.set(given);
  history.replaceState(null, "", place(rest));
  return true;
}

function askForToken(refusal) {
  token.forget();
  shown?.leave?.();
  liveAt = null;
  setConnection("");
  $("main").remove();
  $("nav").hidden = $("#session").hidden = true;
  $("#sign-in").hidden = false;
  $("#refusal").textContent = refusal;
  $("#token").focus();
  offerProviders($("#providers"), (error) => ($("#refusal").textContent = notSignedIn(error)));
}

function notSignedIn(error) {
  return `You are not signed in: ${error.message}.`;
}

function onRefusal(error) {
  const invalid = "That token is not valid, or has been revoked, or has expired.";
  askForToken(error.code === 401 ? invalid : notSignedIn(error));
}

// A new token starts from a new page, so that nothing seen with the last one is left.
$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("#token").value.trim());
  location.reload();
});
$("#sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
addEventListener("hashchange", () => (takeToken() ? location.reload() : show()));

takeToken();
const trouble = await finishSignIn().then(() => "", notSignedIn);
if (token.get()) {
  $("nav").hidden = $("#session").hidden = false;
  follow(onFrame, onLoss).then(onRefusal);
} else {
  askForToken(trouble);
}
