// The words and tables that several sections of the page share.

import { el, table, withAttributes } from "./dom.js";

const SIGNS = { bad: "✕", warn: "▲", ok: "✓", idle: "○" };
const GOOD = ["saved", "delivered"];

export const code = (text) => el("code", "", text);
// It is selected as it gets the focus, so that it can be copied by keyboard.
export const copyable = (text) => withAttributes(el("code", "copyable", text), { tabindex: 0 });
export const line = (...children) => el("div", "", ...children);
export const note = (...children) => el("div", "faint", ...children);
export const number = (value) => value.toLocaleString();
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const words = (state) => state.replaceAll("_", " ");
export const prose = (text) => text.split("`").map((part, n) => (n % 2 ? code(part) : part));
export const signed = (level, text) =>
  el("strong", level, withAttributes(el("span", "sign", SIGNS[level]), { "aria-hidden": true }), text);
export const button = (text, action, value) =>
  withAttributes(el("button", "link", text), { "data-action": action, value });
export const section = (title, ...children) => [el("h2", "", title), el("div", "card", ...children)];
export const commands = (item) => item.commands.map((offer) =>
  el("div", "command", el("span", "faint", `${offer.purpose}: `), copyable(offer.command)));

export function time(when) {
  const moment = new Date(when);
  return moment.toDateString() === new Date().toDateString() ? moment.toLocaleTimeString() : moment.toLocaleString();
}

export function duration(ms) {
  const [size, unit] = [[36e5, "h"], [6e4, "min"], [1e3, "s"]].find(([size]) => ms >= 2 * size) ?? [1, "ms"];
  return `${Math.round(ms / size)} ${unit}`;
}

export function call(one) {
  return [code(`${one.method} ${one.host}${one.path}`),
    one.reference && note("Reference ", copyable(one.reference)),
    typeof one.job === "string" && note("Job ", copyable(one.job)),
    one.client_name && note("Client ", code(one.client_name))];
}

export function outcome(name) {
  const level = { saved: "ok", maybe_repeated: "warn", waiting: "idle" }[name] ?? "bad";
  const text = { repeated: "saved more than once", maybe_repeated: "saved, perhaps more than once" }[name];
  return signed(level, text ?? words(name));
}

function stateOf(write) {
  const level = write.commands.length ? "bad" : GOOD.includes(write.state) ? "ok" : "idle";
  const answer = write.status ?? (write.error === "outcome_unknown" ? null : write.error);
  return [
    line(write.outcome ? outcome(write.outcome) : signed(level, words(write.state)), answer && ` ${answer}`),
    note(`${write.job ? "Accepted" : "Arrived"} ${time(write.time)}`),
    write.saved_at && note(`${write.state === "delivered" ? "Delivered" : "Known to be saved"} ${time(write.saved_at)}`),
    write.duplicates > 0 && note(`Duplicates stopped: ${number(write.duplicates)}`),
    write.held && note(`Held: ${write.held}`), write.note && note(prose(write.note))];
}

export const writeTable = (name, writes) => table(`writes ${name}`, writes, (one) => one.id, {
  Call: call,
  State: stateOf,
  "Correlation ID": (one) => [copyable(one.correlation_id), note(one.job ? "Job " : "Entry ", copyable(one.id))],
  "What to do": (one) => (one.commands.length ? el("details", "", el("summary", "", "Commands"), commands(one))
    : el("span", "faint", one.outcome ? "look at it in the API" : "nothing to do")),
});
