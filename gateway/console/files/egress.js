// The table of what a sandbox tried to reach. The sandbox chose every name and path in it.

import { badge, byId, element, repeat, say, timeOf } from "./dom.js";

const PAUSE_MS = 3000;
const VERDICTS = new Map([
  ["allow", ["allowed", "good"]],
  ["deny", ["refused", "bad"]],
  ["audit", ["audited", "middling"]],
]);

const cell = (text, className = "") => element("td", { className, title: text }, text);

function destination({ method, host, address, port, path }) {
  const place = `${host ?? address ?? ""}${port ? `:${port}` : ""}${path ?? ""}`;
  return method ? `${method} ${place}` : place;
}

function why({ kind, count, reason, rule, credential }) {
  if (kind === "dropped") return `${count} records were not kept`;
  return [reason ?? rule, credential && `credential ${credential}`].filter(Boolean).join(", ");
}

// A resolver first tries a name with each search domain. Only endings that lead nowhere outside
// count as such, or one name could hide another that does.
function isGuess({ kind, host = "", verdict }, names) {
  if (verdict === "skip") return true;
  if (kind !== "dns" || !/\.(local|internal)$/.test(host)) return false;
  return [...host.matchAll(/\.(?=.*\.)/g)].some(({ index }) => names.has(host.slice(0, index)));
}

// Newest first. What was tried again and again is there once, with its `times`.
function fold(records) {
  const names = new Set(records.filter(({ kind }) => kind === "dns").map(({ host }) => host));
  const folded = new Map();
  for (const record of records.filter((each) => !isGuess(each, names)).reverse()) {
    const key = JSON.stringify([record.verdict, record.kind, destination(record), why(record)]);
    if (folded.has(key)) folded.get(key).times++;
    else folded.set(key, { ...record, times: 1 });
  }
  return [...folded.values()];
}

function row(record) {
  const verdict = VERDICTS.get(record.verdict);
  return element(
    "tr",
    {},
    cell(timeOf(record.time)),
    element("td", {}, verdict ? badge(...verdict) : ""),
    cell(record.times > 1 ? `${record.kind} ×${record.times}` : record.kind),
    cell(destination(record), "destination"),
    cell(why(record)),
  );
}

export function clearEgress(status) {
  byId("records").replaceChildren();
  say(byId("egress-status"), status);
}

export function followEgress(api, id, signal) {
  let shown;
  clearEgress("Loading…");
  const refresh = async () => {
    try {
      const { records, more } = await api.egress(id, byId("verdict").value, signal);
      if (signal.aborted) return;
      const newest = fold(records);
      const status = more ? "Older records are left out" : newest.length ? "" : "Nothing yet";
      say(byId("egress-status"), status);
      // Rows that stay keep the reader's selection.
      if (JSON.stringify(newest) === shown) return;
      shown = JSON.stringify(newest);
      byId("records").replaceChildren(...newest.map(row));
    } catch (failure) {
      if (!signal.aborted) say(byId("egress-status"), failure.message, true);
    }
  };
  repeat(refresh, PAUSE_MS, signal);
}
