// Signing in, the list of sandboxes, and the one that is chosen.

import { Api } from "./api.js";
import { badge, byId, element, repeat, say, timeOf } from "./dom.js";
import { clearEgress, followEgress } from "./egress.js";
import { Shell } from "./shell.js";

const STORED = "sunaba.caller.v1";
const PAUSE_MS = 3000;

let api;
let listing, following; // what aborts the list's refreshes, and those of the egress
let sandboxes = [];
let chosenId;
// By id. A shell lives on while another sandbox is chosen.
const shells = new Map();

const chosen = () => sandboxes.find(({ sandboxID }) => sandboxID === chosenId);
const nameOf = (sandbox) => sandbox.name ?? sandbox.sandboxID;
const runs = (sandbox) => sandbox?.state === "running";
const stateOf = (sandbox) => badge(sandbox.state, runs(sandbox) ? "good" : "");

function factsOf({ sandboxID, templateID, cpuCount, memoryMB }) {
  const facts = [templateID, cpuCount && `${cpuCount} CPU`, memoryMB && `${memoryMB} MiB`];
  return [...facts, sandboxID].filter(Boolean).join(" · ");
}

function showShell() {
  const shell = shells.get(chosenId);
  const absent = runs(chosen()) ? "" : "The sandbox does not run.";
  say(byId("shell-status"), shell?.status ?? absent, shell?.failed ?? false);
  byId("new-shell").hidden = !runs(chosen()) || (shell && !shell.ended);
  for (const each of shells.values()) each.screen.hidden = each !== shell;
}

function dropShell(id) {
  shells.get(id)?.dispose();
  shells.delete(id);
}

function startShell() {
  dropShell(chosenId);
  showShell();
  shells.set(chosenId, new Shell(api, chosenId, byId("screens"), showShell));
  showShell();
  shells.get(chosenId).focus();
}

function followChosen() {
  following?.abort();
  following = new AbortController();
  if (runs(chosen())) followEgress(api, chosenId, following.signal);
  else clearEgress("It shows while the sandbox runs.");
}

function entry(sandbox) {
  const name = element("span", { className: "name", title: nameOf(sandbox) }, nameOf(sandbox));
  const properties = {
    ariaCurrent: sandbox.sandboxID === chosenId,
    onclick: () => choose(sandbox.sandboxID),
  };
  return element("li", {}, element("button", properties, name, stateOf(sandbox)));
}

function show() {
  const sandbox = chosen();
  say(byId("scope"), sandboxes[0]?.namespace ?? api?.namespace ?? "");
  byId("count").textContent = sandboxes.length;
  byId("sandboxes").replaceChildren(...sandboxes.map(entry));
  byId("sandbox").hidden = !sandbox;
  byId("nothing").hidden = Boolean(sandbox);
  byId("nothing").textContent = sandboxes.length
    ? "Choose a sandbox to open a terminal in it."
    : "There are no sandboxes here. Make one with an SDK or with “sunaba create”.";
  if (!sandbox) return;
  byId("name").textContent = nameOf(sandbox);
  byId("state").replaceChildren(stateOf(sandbox));
  say(byId("facts"), factsOf(sandbox));
  byId("preview").querySelector("button").disabled = !runs(sandbox);
  showShell();
}

function choose(id) {
  chosenId = id;
  say(byId("link"), "");
  show();
  followChosen();
  if (shells.has(id)) shells.get(id).focus();
  else if (runs(chosen())) startShell();
}

function update(latest) {
  latest.sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
  // Elements that stay keep the focus.
  if (latest.length > 0 && JSON.stringify(latest) === JSON.stringify(sandboxes)) return;
  const ran = runs(chosen());
  sandboxes = latest;
  for (const id of shells.keys()) if (!latest.some((each) => each.sandboxID === id)) dropShell(id);
  show();
  if (runs(chosen()) !== ran) followChosen();
}

function signOut(reason = "") {
  sessionStorage.removeItem(STORED);
  listing?.abort();
  update([]);
  api = chosenId = undefined;
  byId("console").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = reason;
  byId("credential").focus();
}

async function refresh(caller, signal) {
  const isFirst = api !== caller;
  try {
    const latest = await caller.sandboxes(signal);
    if (signal.aborted) return;
    if (isFirst) enter(caller);
    byId("list-problem").textContent = "";
    update(latest);
  } catch (failure) {
    if (signal.aborted) return;
    if (isFirst || failure.status === 401) signOut(failure.message);
    else byId("list-problem").textContent = failure.message;
  }
}

function enter(caller) {
  api = caller;
  sessionStorage.setItem(STORED, JSON.stringify([api.credential, api.namespace]));
  byId("credential").value = "";
  byId("sign-in").hidden = true;
  byId("console").hidden = false;
}

function signIn(credential, namespace) {
  if (!/^[!-~]+$/.test(credential)) return signOut("A key or token has no spaces or accents.");
  if (!/^[a-z0-9-]*$/.test(namespace)) return signOut("A namespace has only a-z, 0-9 and hyphens.");
  const caller = new Api(credential, namespace);
  listing?.abort();
  const { signal } = (listing = new AbortController());
  repeat(() => refresh(caller, signal), PAUSE_MS, signal);
}

async function openPreview() {
  const [id, port] = [chosenId, byId("port").valueAsNumber];
  try {
    const { url, expiresAt } = await api.link(id, port);
    window.open(url, "_blank", "noopener,noreferrer");
    if (id !== chosenId) return;
    // For sharing, and for a browser that has blocked the window.
    const link = element("a", { href: url, target: "_blank", rel: "noreferrer" }, "This link");
    say(byId("link"), "");
    byId("link").append(link, ` opens port ${port} for anyone who has it, until ${timeOf(expiresAt)}.`);
  } catch (failure) {
    if (id === chosenId) say(byId("link"), failure.message, true);
  }
}

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

onSubmit("sign-in", () => signIn(byId("credential").value.trim(), byId("namespace").value.trim()));
onSubmit("preview", openPreview);
byId("sign-out").onclick = () => signOut();
byId("new-shell").onclick = startShell;
byId("verdict").onchange = followChosen;

const stored = sessionStorage.getItem(STORED);
if (stored) signIn(...JSON.parse(stored));
else signOut();
