// The last 24 hours, from /night.json: what became of the writes, and when each host was in trouble.

import { el, keyed, shape } from "./dom.js";
import { duration, line, note, number, section, signed, time, writeTable } from "./parts.js";

const WIDTH = 1000;
const THINNEST = 5;
const HOUR = 36e5;
const HOSTS_SHOWN = 10;
const INCIDENTS_SHOWN = 5;

function counts(writes) {
  const figures = [
    ["saved", writes.saved, "ok"], ["more than once", writes.repeated, "bad"],
    ...(writes.maybe_repeated ? [["perhaps more than once", writes.maybe_repeated, "warn"]] : []),
    ["not saved", writes.not_saved, "bad"], ["unknown", writes.unknown, "bad"], ["waiting", writes.waiting, "warn"],
    ["duplicates stopped", writes.duplicates_stopped, ""]];
  if (!figures.some(([, count]) => count)) return el("p", "faint", "No write had a reference.");
  return el("p", "counts", figures.map(([name, count, level]) =>
    el("span", count ? "" : "faint", el("strong", count ? level : "", number(count)), ` ${name} `)));
}

const endOf = (incident, night) => Date.parse(incident.until ?? night.until);

function timeline(ofHost, night) {
  const [start, end] = [night.since, night.until].map(Date.parse);
  const x = (moment) => (Math.max(moment - start, 0) / (end - start)) * WIDTH;
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} 10`, preserveAspectRatio: "none", "aria-hidden": true });
  svg.append(shape("rect", { class: "track", width: WIDTH, height: 10 }), ...ofHost.map((incident) => {
    const width = Math.max(x(endOf(incident, night)) - x(Date.parse(incident.since)), THINNEST);
    const left = Math.min(x(Date.parse(incident.since)), WIDTH - width);
    return shape("rect", { class: "bad", x: left.toFixed(1), width: width.toFixed(1), height: 10 });
  }));
  return svg;
}

function axis(night) {
  const label = (hours) => new Date(Date.parse(night.until) - hours * HOUR).toLocaleTimeString([], { timeStyle: "short" });
  return el("div", "incidents", el("span"), el("div", "axis faint", [24, 18, 12, 6].map((hours) => el("span", "", label(hours))),
    el("span", "", "now")));
}

function described(one, night) {
  const length = duration(endOf(one, night) - Date.parse(one.since));
  const when = one.until ? `from ${time(one.since)} to ${new Date(one.until).toLocaleTimeString()}, ${length}` : `since ${time(one.since)}`;
  return line(el("strong", "", one.state), ` ${when}; failed calls: ${number(one.failed)}. `, el("span", "faint", one.cause));
}

function incidents(night, hostCount) {
  const byHost = new Map();
  for (const one of night.incidents.toReversed()) byHost.set(one.host, [...(byHost.get(one.host) ?? []), one]);
  const rows = [...byHost].slice(0, HOSTS_SHOWN).map(([host, ofHost]) => keyed(host, el("div", "incidents",
    el("strong", "", host),
    line(timeline(ofHost, night), ofHost.slice(0, INCIDENTS_SHOWN).toReversed().map((one) => described(one, night)),
      ofHost.length > INCIDENTS_SHOWN && note(`and ${number(ofHost.length - INCIDENTS_SHOWN)} earlier`)))));
  const others = byHost.size > HOSTS_SHOWN
    ? note(`${number(byHost.size - HOSTS_SHOWN)} more hosts had trouble. outrigger status --since 24h lists them.`)
    : hostCount > byHost.size && note("No other host was in trouble.");
  return rows.length ? [keyed("axis", axis(night)), rows, keyed("others", line(others))]
    : keyed("quiet", line(signed("ok", "No host was in trouble")));
}

export function lastDay(night, hostCount) {
  if (!night) return section("Last 24 hours", signed("warn", "The journal cannot be read."));
  const { need_a_look: looks, need_a_look_count: total } = night;
  return section("Last 24 hours", counts(night.writes), incidents(night, hostCount),
    looks.length > 0 && el("h3", "", "References that need a look", total > looks.length && `: the latest ${looks.length} of ${number(total)}`),
    looks.length > 0 && writeTable("looks", looks));
}
