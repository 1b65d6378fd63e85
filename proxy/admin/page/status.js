// Displays /status.json, /night.json and /search.json. It judges nothing itself.

import { el, keyed, show, table, withAttributes } from "./dom.js";
import { lastDay } from "./night.js";
import {
  button, call, code, commands, copyable, duration, line, note, number, outcome, prose, section, signed, sum, time,
  writeTable,
} from "./parts.js";

const REFRESH_MS = 2000;
const FIRST_HOSTS = 10;
const MORE_HOSTS = 50;
const WRITES_SHOWN = 20;

let hostsWanted = FIRST_HOSTS;
let answeredAt = null;
let searched = "";

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(share * 100)}%`;

function lastMinute({ host, last_minute: recent, queued, in_flight: underWay, failed }) {
  const more = Object.entries({ retries: recent.retries, throttled: recent.throttled, queued, "under way": underWay });
  return [
    line(recent.calls ? `${number(recent.calls)} ${recent.calls === 1 ? "call" : "calls"}` : el("span", "faint", "no call"),
      recent.failed > 0 && [", ", el("strong", "bad", `${number(recent.failed)} failed`)]),
    note(more.filter(([, count]) => count).map(([name, count]) => `${number(count)} ${name}`).join(", ")),
    failed > 0 && withAttributes(button("Its failures", "search", host), { "aria-label": `Its failures: ${host}` }),
  ];
}

function whose(limit) {
  if (limit.client) return ["client ", code(limit.client), " "];
  return limit.route && [code(limit.route), " "];
}

function limits(host) {
  const listed = (counts) => Object.entries(counts).map(([result, count]) => `${number(count)} ${result}`).join(", ");
  const lookups = listed(host.lookups);
  const reads = sum(Object.values(host.cache));
  const lines = [
    ...host.limits.map((one) => line(whose(one), one.limit, one.used && note(one.used))),
    ...host.lessons.map((one) => line(`${one.kind === "pause" ? "" : "Learned for "}${one.scope}: ${one.text}`)),
    ...(lookups ? [line(`Lookups: ${lookups}`)] : []),
    ...(reads ? [line(`The cache spared ${number(reads - (host.cache.miss ?? 0))} of ${number(reads)} replies`, note(listed(host.cache)))] : []),
  ];
  return lines.length ? lines : el("span", "faint", "none");
}

const hostTable = (hosts) => table("hosts", hosts, (host) => host.host, {
  Host: (host) => [el("strong", "", host.host), host.profile && note(`profile ${host.profile}`)],
  State: (host) => [line(signed(host.level, host.state),
    ["bad", "warn"].includes(host.level) && el("span", "faint", ` since ${time(host.since)}`)), note(host.cause)],
  "Last minute": lastMinute,
  Limits: limits,
});

function attempts(failure) {
  const waited = `waited ${duration(failure.wait_ms)} of ${duration(failure.duration_ms)}`;
  if (!failure.attempts) return note(failure.wait_ms ? `not sent; ${waited}` : "not sent");
  return el("details", "", el("summary", "", `${failure.attempts} ${failure.attempts === 1 ? "attempt" : "attempts"}`),
    failure.history.map((one) => line(`${one.attempt}. ${one.outcome}`,
      one.delay_ms !== null && ` after ${duration(one.duration_ms)}, then waited ${duration(one.delay_ms)}`)),
    note(`In all, ${waited}`), failure.upstream_request_id && note("The API's ID: ", copyable(failure.upstream_request_id)));
}

const failureTable = (failures) => table("failures", failures, (one) => `${one.number} ${one.timestamp}`, {
  Call: call,
  Cause: (one) => [el("strong", "", `${one.status} ${one.error ?? ""}`), note(prose(one.cause))],
  "Correlation ID": (one) => [copyable(one.correlation_id), note(`Failed ${time(one.timestamp)}`)],
  Attempts: attempts,
});

function summary(status) {
  const { summary: text, need_a_look_count: looks } = status;
  const level = status.attention_count ? "bad" : looks || status.host_levels.warn ? "warn" : text === "All is well" ? "ok" : "idle";
  document.title = `${text} · Outrigger`;
  return [signed(level, text + (status.stopping ? ". The proxy is stopping." : ""))];
}

function attention(status) {
  const more = status.attention_count - status.attention.length;
  const item = (one) => keyed(`${one.kind} ${one.host ?? one.title.replace(/^[\d,]+/, "")} ${one.commands[0]?.command}`, el("li", "",
    line(signed("bad", one.title), one.since && el("span", "faint", ` since ${time(one.since)}`)),
    el("div", "cause", prose(one.cause), " ", el("em", "", prose(one.advice))), commands(one)));
  if (!status.attention.length) return [];
  return [el("h2", "", "Needs attention"),
    el("ul", "card", status.attention.map(item), more > 0 && el("li", "", `${number(more)} more hosts are in trouble.`))];
}

function hosts(status) {
  const shown = [...status.hosts, ...status.uncalled_hosts];
  const more = status.host_count - shown.length;
  const invitation = !status.hosts.length && keyed("invitation", line(
    el("p", "", "No traffic yet. Point a program at the proxy, and it shows up here:"),
    el("pre", "", `http_proxy=http://${status.listen} curl http://api.example.com/`),
    el("p", "", "For HTTPS, name the host in the file and run ", code('eval "$(outrigger env -c FILE)"'), " first.")));
  // The button stays once all are shown, so that it keeps the focus.
  const choice = more > 0 ? [`${number(more)} more, none worse than these. `, button("Show more", "more", "")]
    : shown.length > FIRST_HOSTS && ["These are all. ", button("Show fewer", "fewer", "")];
  return section("Hosts", invitation, shown.length > 0 && hostTable(shown), choice && el("p", "", choice));
}

// Those with a reference that changed within the last day stand in that section.
const unlisted = (writes, night) => writes.filter((one) => !night?.need_a_look.some((look) => look.id === one.id));

function journal({ journal: { entries, counts, under_way: slow, damaged, failing } }, night) {
  const [shown, total] = [unlisted(entries.slice(0, WRITES_SHOWN), night), sum(Object.values(counts))];
  const doubt = failing ? "The journal cannot be written, so there may be others."
    : damaged.length > 0 && "A damaged journal was set aside, so there may be others.";
  if (!(doubt || shown.length || slow.length)) return [];
  return section(shown.length < Math.min(total, WRITES_SHOWN) ? "Other open writes" : "Open writes",
    doubt && keyed("doubt", el("p", "", signed("warn", doubt))),
    total > WRITES_SHOWN && keyed("cut", el("p", "", `The latest of ${number(total)} are shown. Search finds the others.`)),
    slow.length > 0 && keyed("slow", el("p", "", "Those under way were sent, and still wait for their reply.")),
    shown.length + slow.length > 0 && writeTable("entries", [...slow, ...shown]));
}

function outbox({ outbox: box }, night) {
  if (!box?.hosts.length) return [];
  const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${number(Math.round(bytes / 2 ** 20))} MiB`);
  const stuck = sum(box.hosts.map(({ counts, held }) => counts.rejected + counts.unknown + counts.expired + held));
  const jobs = unlisted(box.jobs, night);
  return section("Outbox",
    el("p", "", `${size(box.bytes)} of ${size(box.room)} in use.`),
    table("backlog", box.hosts, (one) => one.host, {
      Host: (one) => el("strong", "", one.host),
      Backlog: (one) => number(one.counts.waiting + one.counts.sending),
      Oldest: (one) => (one.counts.waiting + one.counts.sending ? duration(one.oldest_seconds * 1000) : "–"),
      "Need a person": ({ counts: { rejected, unknown, expired }, held }) => Object.entries({ rejected, unknown, expired, held })
        .filter(([, count]) => count).map(([state, count]) => `${number(count)} ${state}`).join(", ") || "none",
    }),
    jobs.length > 0 && el("h3", "", "Jobs that need a person", stuck > jobs.length && `: ${jobs.length} of ${number(stuck)}`),
    jobs.length > 0 && writeTable("jobs", jobs));
}

function failures(status) {
  if (!status.failures.length) return [];
  return section("Recent failures", el("p", "faint", "The latest of each host. Search finds more."), failureTable(status.failures));
}

function clients(status) {
  const rows = status.hosts.flatMap(({ host, clients: named }) => named.map((one) => ({ host, ...one })));
  const more = sum(status.hosts.map((host) => host.client_count)) - rows.length;
  if (!rows.length) return [];
  return section("Clients", table("shares", rows, (one) => `${one.host} ${one.client}`, {
    Host: (one) => one.host,
    Client: (one) => el("strong", "", one.client),
    "Last minute": (one) => `${number(one.attempts)}, ${percent(one.share)} of the host's`,
    "Of its limit": (one) => Object.entries(one.of_rates).map(([rate, share]) => `${percent(share)} of ${rate}`).join(", ") || "–",
    "Mean wait": (one) => duration(one.mean_wait_ms),
  }), more > 0 && keyed("more", el("p", "", `${number(more)} more, none with more attempts at its host.`)));
}

function details(status) {
  const names = (label, all) => el("p", "", el("strong", "", label), all.join(", ") || "no host", all.length >= hostsWanted && ", …");
  return [
    names("HTTPS is intercepted, so the policy applies: ", status.intercepted),
    names("Only tunnelled, with no retries or limits: ", status.tunnelled),
    status.refused.length > 0 && names("Refused, as unlisted is deny: ", status.refused),
    status.client_timeouts.map((one) =>
      el("p", "", code(`${one.client} ${one.user_agent}`), ` gives up on ${one.host} after ${one.seconds} s`))];
}

function about({ version, listen, config }) {
  const partly = config.restart_needed.length ? `, except ${config.restart_needed.join(", ")}` : "";
  const file = config.file ? `${config.file} loaded at ${time(config.loaded_at)}${partly}` : "no file, so the defaults apply";
  return [`${version} · proxy on ${listen} · ${file}`];
}

function ask(path, seconds) {
  return fetch(path, { signal: AbortSignal.timeout(seconds * 1000) }).then((reply) => (reply.ok ? reply.json() : null), () => null);
}

function story({ outcome: name, entries }) {
  const [{ id, reference, method, host, path }] = entries;
  return keyed(`story ${id}`, line(
    el("p", "answer", code(reference), ": ", outcome(name), el("span", "faint", ` by ${method} ${host}${path}`)),
    writeTable("story", entries)));
}

function results(found) {
  const stories = found.references.found;
  const parts = [
    ...(stories.length ? [] : [["Open writes", found.writes, (rows) => writeTable("entries", rows)],
      ["Jobs", found.jobs, (rows) => writeTable("jobs", rows)]]),
    ["Hosts", found.hosts, hostTable],
    ["Failures", found.failures, failureTable],
  ].filter(([, part]) => part.found.length || !part.complete);
  if (!parts.length && !stories.length) {
    return [note("Nothing among the references, open writes, jobs, kept failures and hosts. The log has every call.")];
  }
  return [...stories.map(story), ...parts.flatMap(([title, part, asTable]) => [
    keyed(title, el("h3", "", `${title}: ${part.found.length}${part.complete ? "" : ", and there may be more"}`)),
    part.found.length > 0 && asTable(part.found)])];
}

async function showResults() {
  const asked = searched;
  const found = asked && await ask(`search.json?q=${encodeURIComponent(asked.toWellFormed())}`, 30);
  if (asked !== searched) return;
  show(byId("results"), asked ? section(`Search for ${asked}`, found ? results(found) : note("The proxy did not answer.")) : []);
}

function search(text) {
  searched = byId("query").value = text.trim();
  history.replaceState(null, "", searched ? `?q=${encodeURIComponent(searched.toWellFormed())}` : location.pathname);
  showResults();
}

async function refresh() {
  const [status, night] = await Promise.all([ask(`status.json?hosts=${hostsWanted}`, 4), ask("night.json", 30)]);
  document.body.classList.toggle("stale", !status);
  if (status) {
    answeredAt = Date.now();
    const parts = { summary, attention, journal, outbox, failures, hosts, clients, details, about };
    for (const [id, part] of Object.entries(parts)) show(byId(id), part(status, night));
    show(byId("night"), lastDay(night, status.host_count));
    await showResults();
  } else {
    document.title = "The proxy does not answer · Outrigger";
    show(byId("summary"), [signed("bad", `The proxy does not answer.${answeredAt ? ` This is how it was at ${time(answeredAt)}.` : ""}`)]);
  }
}

document.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  search(byId("query").value);
});
byId("query").addEventListener("input", ({ target }) => target.value || search(""));
document.addEventListener("click", ({ target }) => {
  const { action } = target.dataset;
  if (action === "search") {
    search(target.value);
    byId("query").focus();
  } else if (action) {
    hostsWanted = action === "more" ? hostsWanted + MORE_HOSTS : FIRST_HOSTS;
    refresh();
  }
});
document.addEventListener("focusin", ({ target }) => target.matches(".copyable") && getSelection().selectAllChildren(target));

search(new URLSearchParams(location.search).get("q") ?? "");
(function again() {
  refresh().finally(() => setTimeout(again, REFRESH_MS));
})();
