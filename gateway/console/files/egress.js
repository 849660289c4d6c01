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

function row(record) {
  const verdict = VERDICTS.get(record.verdict);
  return element(
    "tr",
    {},
    cell(timeOf(record.time)),
    element("td", {}, verdict ? badge(...verdict) : ""),
    cell(record.kind),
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
      // What is skipped is a resolver's tries with the cluster's search domains.
      const newest = records.filter(({ verdict }) => verdict !== "skip").reverse();
      const status = more ? `The newest ${newest.length}` : newest.length ? "" : "Nothing yet";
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
