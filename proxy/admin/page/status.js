// Displays /status.json and /search.json. It judges nothing itself.

import { el, keyed, shape, show, table, withAttributes } from "./dom.js";

const REFRESH_MS = 2000;
const BARS = 60;
const MORE_HOSTS = 50;
const WRITES_SHOWN = 20;
const SIGNS = { bad: "✕", warn: "▲", ok: "✓", idle: "○" };

let hostsWanted = MORE_HOSTS;
let answeredAt = null;
let searched = "";

const byId = (id) => document.getElementById(id);
const code = (text) => el("code", "", text);
const line = (...children) => el("div", "", ...children);
const note = (...children) => el("div", "faint", ...children);
const number = (value) => value.toLocaleString();
const percent = (share) => `${Math.round(share * 100)}%`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
const words = (state) => state.replaceAll("_", " ").replace(/^ca /, "CA ");
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? code(part) : part));
const signed = (level, text) =>
  el("strong", level, withAttributes(el("span", "sign", SIGNS[level]), { "aria-hidden": true }), text);
const button = (text, action, value) => withAttributes(el("button", "link", text), { "data-action": action, value });
const section = (title, ...children) => [el("h2", "", title), el("div", "card", ...children)];
const nothing = (title, text) => [el("h2", "", `${title}: `, el("span", "faint", text))];

function time(when) {
  const moment = new Date(when);
  return moment.toDateString() === new Date().toDateString() ? moment.toLocaleTimeString() : moment.toLocaleString();
}

function duration(ms) {
  const [size, unit] = [[36e5, "h"], [6e4, "min"], [1e3, "s"]].find(([size]) => ms >= 2 * size) ?? [1, "ms"];
  return `${Math.round(ms / size)} ${unit}`;
}

const commands = (item) => item.commands.map((offer) => el("div", "command", el("span", "faint", `${offer.purpose}: `),
  withAttributes(code(offer.command), { tabindex: 0 })));

function call(one) {
  return [code(`${one.method} ${one.host}${one.path}`),
    one.reference && note("Reference ", code(one.reference)), one.job && note("Job ", code(one.job)),
    one.client_name && note("Client ", code(one.client_name))];
}

function chart({ calls, failed }) {
  const top = Math.max(...calls, 1);
  const label = `${number(sum(calls))} calls in 5 minutes, of which ${number(sum(failed))} failed`;
  const svg = shape("svg", { viewBox: `0 -2 ${BARS} 3`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  const bars = (values, height) => values.map((value, n) =>
    (value ? `M${BARS - values.length + n} 0h.8v${height(value, n).toFixed(2)}h-.8z` : "")).join("");
  // Failures hang below the line, by their share, so that a few show beside many good calls and without colour.
  svg.append(
    shape("path", { class: "accent", d: bars(calls.map((all, n) => all - failed[n]), (good) => -Math.max((2 * good) / top, 0.15)) }),
    shape("path", { class: "bad", d: bars(failed, (bad, n) => Math.max(bad / calls[n], 0.2)) }),
    shape("path", { class: "faint", d: `M0 0h${BARS}v.05H0z` }));
  return svg;
}

function lastMinute({ host, last_minute: recent, queued, in_flight: underWay, failed }) {
  const more = Object.entries({ retries: recent.retries, throttled: recent.throttled, queued, "under way": underWay });
  return [
    line(recent.calls ? `${number(recent.calls)} ${recent.calls === 1 ? "call" : "calls"}` : el("span", "faint", "no call"),
      recent.failed > 0 && [", ", el("strong", "bad", `${number(recent.failed)} failed`)]),
    note(more.filter(([, count]) => count).map(([name, count]) => `${number(count)} ${name}`).join(", ")),
    failed > 0 && withAttributes(button("Its failures", "search", host), { "aria-label": `Its failures: ${host}` }),
  ];
}

function limits(host) {
  const lookups = Object.entries(host.lookups).map(([result, count]) => `${number(count)} ${result}`).join(", ");
  const lines = [
    ...host.limits.map((one) => line(one.route && [code(one.route), " "], one.limit, one.used && note(one.used))),
    ...host.lessons.map((one) => line(`${one.kind === "pause" ? "" : "Learned for "}${one.scope}: ${one.text}`)),
    ...(lookups ? [line(`Lookups: ${lookups}`)] : []),
  ];
  return lines.length ? lines : el("span", "faint", "none");
}

const hostTable = (hosts) => table("hosts", hosts, (host) => host.host, {
  Host: (host) => [el("strong", "", host.host), host.profile && note(`profile ${host.profile}`)],
  State: (host) => [line(signed(host.level, words(host.state)),
    ["bad", "warn"].includes(host.level) && el("span", "faint", ` since ${time(host.since)}`)), note(host.cause)],
  "Last minute": lastMinute,
  "5 min, failures below": (host) => chart(host.history),
  Limits: limits,
});

const writeTable = (name, writes) => table(`writes ${name}`, writes, (one) => one.id, {
  Call: call,
  State: (one) => [
    line(one.commands.length ? signed("bad", words(one.state)) : el("strong", "", words(one.state)),
      (one.status ?? one.error) && ` ${one.status ?? one.error}`),
    note(time(one.time)), one.held && note(`held: ${one.held}`)],
  "Correlation ID": (one) => [code(one.correlation_id), note(`${name === "jobs" ? "Job" : "Entry"} `, code(one.id))],
  "What to do": (one) => (one.commands.length ? el("details", "", el("summary", "", "Commands"), commands(one))
    : el("span", "faint", "nothing to do")),
});

function attempts(failure) {
  const waited = `waited ${duration(failure.wait_ms)} of ${duration(failure.duration_ms)}`;
  if (!failure.attempts) return note(failure.wait_ms ? `not sent; ${waited}` : "not sent");
  return el("details", "", el("summary", "", `${failure.attempts} ${failure.attempts === 1 ? "attempt" : "attempts"}`),
    failure.history.map((one) => line(`${one.attempt}. ${one.outcome}`,
      one.delay_ms !== null && ` after ${duration(one.duration_ms)}, then waited ${duration(one.delay_ms)}`)),
    note(`In all, ${waited}`), failure.upstream_request_id && note("The API's ID: ", code(failure.upstream_request_id)));
}

const failureTable = (failures) => table("failures", failures, (one) => `${one.number} ${one.timestamp}`, {
  Call: call,
  Cause: (one) => [el("strong", "", `${one.status} ${one.error ?? ""}`), note(one.cause)],
  "Correlation ID": (one) => [code(one.correlation_id), note(time(one.timestamp))],
  Attempts: attempts,
});

function summary(status) {
  const level = status.attention_count ? "bad" : ["warn", "ok"].find((one) => status.host_levels[one]) ?? "idle";
  document.title = `${status.summary} · Outrigger`;
  return [signed(level, status.summary + (status.stopping ? ". The proxy is stopping." : ""))];
}

function attention(status) {
  const more = status.attention_count - status.attention.length;
  const item = (one) => keyed(`${one.kind} ${one.host ?? one.title.replace(/^[\d,]+/, "")} ${one.commands[0]?.command}`, el("li", "",
    line(signed("bad", one.title), one.since && el("span", "faint", ` since ${time(one.since)}`)),
    el("div", "cause", one.cause, " ", el("em", "", prose(one.advice))), commands(one)));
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
  return section("Hosts", invitation, shown.length > 0 && hostTable(shown), more > 0 &&
    el("p", "", `${number(more)} more, none worse than these. Search finds any. `, button("Show more", "more", "")));
}

function journal({ journal: { entries, counts, under_way: slow, damaged, failing } }) {
  const [shown, total] = [entries.slice(0, WRITES_SHOWN), sum(Object.values(counts))];
  const doubt = failing ? "The journal cannot be written, so there may be others."
    : damaged.length > 0 && "A damaged journal was set aside, so there may be others.";
  if (!(doubt || shown.length || slow.length)) return nothing("Open writes", "none");
  return section("Open writes",
    doubt && keyed("doubt", el("p", "", signed("warn", doubt))),
    total > shown.length && keyed("cut", el("p", "", `The latest ${shown.length} of ${number(total)} are shown. Search finds the others.`)),
    slow.length > 0 && keyed("slow", el("p", "", "Those under way were sent, and still wait for their reply.")),
    shown.length + slow.length > 0 && writeTable("entries", [...slow, ...shown]));
}

function outbox({ outbox: box }) {
  if (!box?.hosts.length) return box ? nothing("Outbox", box.failing ? "its store fails, so there may be jobs" : "no job is left") : [];
  const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${number(Math.round(bytes / 2 ** 20))} MiB`);
  const stuck = sum(box.hosts.map(({ counts, held }) => counts.rejected + counts.unknown + counts.expired + held));
  return section("Outbox",
    el("p", "", `${size(box.bytes)} of ${size(box.room)} in use.`),
    table("backlog", box.hosts, (one) => one.host, {
      Host: (one) => el("strong", "", one.host),
      Backlog: (one) => number(one.counts.waiting + one.counts.sending),
      Oldest: (one) => (one.counts.waiting + one.counts.sending ? duration(one.oldest_seconds * 1000) : "–"),
      "Need a person": ({ counts: { rejected, unknown, expired }, held }) => Object.entries({ rejected, unknown, expired, held })
        .filter(([, count]) => count).map(([state, count]) => `${number(count)} ${state}`).join(", ") || "none",
    }),
    box.jobs.length > 0 && el("h3", "", "Jobs that need a person",
      stuck > box.jobs.length && `: the first ${box.jobs.length} of ${number(stuck)}`),
    box.jobs.length > 0 && writeTable("jobs", box.jobs));
}

function failures(status) {
  if (!status.failures.length) return nothing("Recent failures", "none");
  return section("Recent failures", el("p", "faint", "The latest of each host. Search finds more."), failureTable(status.failures));
}

function clients(status) {
  const rows = status.hosts.flatMap(({ host, clients: named }) => named.map((one) => ({ host, ...one })));
  const more = sum(status.hosts.map((host) => host.client_count)) - rows.length;
  if (!rows.length) return [];
  return section("Clients in the last minute", table("shares", rows, (one) => `${one.host} ${one.client}`, {
    Host: (one) => one.host,
    Client: (one) => el("strong", "", one.client),
    Attempts: (one) => `${number(one.attempts)}, ${percent(one.share)} of the host's`,
    "Of its rate": (one) => Object.entries(one.of_rates).map(([rate, share]) => `${percent(share)} of ${rate}`).join(", ") || "–",
    "Mean wait": (one) => duration(one.mean_wait_ms),
  }), more > 0 && keyed("more", el("p", "", `${number(more)} more, none with more attempts at its host.`)));
}

function timeouts({ client_timeouts: learned }) {
  if (!learned.length) return [];
  return section("Client timeouts", table("clients", learned, (one) => `${one.client} ${one.user_agent} ${one.host}`, {
    Client: (one) => code(`${one.client} ${one.user_agent}`),
    Host: (one) => one.host,
    "Gives up after": (one) => `${one.seconds} s`,
  }));
}

function https(status) {
  const names = (label, all) => el("p", "", el("strong", "", label), all.join(", ") || "no host", all.length >= hostsWanted && ", …");
  return section("HTTPS", names("Intercepted, so the policy applies: ", status.intercepted),
    names("Only tunnelled, with no retries or limits: ", status.tunnelled),
    status.refused.length > 0 && names("Refused, as unlisted is deny: ", status.refused));
}

function about({ version, listen, config }) {
  const partly = config.restart_needed.length ? `, except ${config.restart_needed.join(", ")}` : "";
  const file = config.file ? `${config.file} loaded at ${time(config.loaded_at)}${partly}` : "no file, so the defaults apply";
  return [`${version} · proxy on ${listen} · ${file}`];
}

async function ask(path, seconds) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(seconds * 1000) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

function results(found) {
  const parts = [
    ["Open writes", found.writes, (rows) => writeTable("entries", rows)],
    ["Jobs", found.jobs, (rows) => writeTable("jobs", rows)],
    ["Hosts", found.hosts, hostTable],
    ["Failures", found.failures, failureTable],
  ].filter(([, part]) => part.found.length || !part.complete);
  if (!parts.length) return [note("Nothing among the kept failures, open writes, jobs and hosts. The log has every call.")];
  return parts.flatMap(([title, part, asTable]) => [
    el("h3", "", `${title}: ${part.found.length}${part.complete ? "" : ", and there may be more"}`),
    part.found.length > 0 && asTable(part.found)]);
}

async function search(text) {
  searched = byId("query").value = text.trim();
  const [asked, title] = [searched, `Search at ${time(Date.now())} for ${searched}`];
  const answer = asked && await ask(`search.json?q=${encodeURIComponent(asked.toWellFormed())}`, 30)
    .then(results, () => [note("The proxy did not answer.")]);
  if (asked === searched) byId("results").replaceChildren(...(asked ? section(title, answer) : []));
}

async function refresh() {
  const status = await ask(`status.json?hosts=${hostsWanted}`, 4).catch(() => null);
  document.body.classList.toggle("stale", !status);
  if (status) {
    answeredAt = Date.now();
    const parts = { summary, attention, hosts, clients, journal, outbox, failures, timeouts, https, about };
    for (const [id, part] of Object.entries(parts)) show(byId(id), part(status));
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
  if (target.dataset.action === "search") {
    search(target.value);
    byId("query").focus();
  } else if (target.dataset.action === "more") {
    hostsWanted += MORE_HOSTS;
    refresh();
  }
});
// A command is selected as it gets the focus, so that it can be copied by keyboard.
document.addEventListener("focusin", ({ target }) => target.matches(".command code") && getSelection().selectAllChildren(target));

(function again() {
  refresh().finally(() => setTimeout(again, REFRESH_MS));
})();
