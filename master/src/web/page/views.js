// Turns the master's report into elements.

import { html, svg } from "./dom.js";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const rough = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const orDash = (value, format) => (value === null ? "–" : format(value));
const quiet = (...text) => html("span", { class: "quiet" }, ...text);
const note = (text) => html("p", { class: "quiet" }, text);
const name = (text) => html("bdi", { class: "name" }, text);
const card = (...children) => html("section", { class: "card" }, ...children);

export function duration(ms) {
  if (ms < 9950) return `${(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${whole(Math.floor(seconds / 86400))}d ${Math.floor(seconds / 3600) % 24}h`;
}

export function overview(report, search) {
  if (!report.leading) return [standby(report.leader)];
  const cards = [...report.indexing.map(indexing), ...report.jobs.map((entry) => ("mix" in entry ? mix(entry) : job(entry)))];
  const hidden = report.jobs_found - report.jobs.length;
  if (hidden > 0) cards.push(note(`${counted(hidden, "more job")}. Search to find one.`));
  if (cards.length > 0) return cards;
  if (search) return [card(html("h2", {}, "Nothing matches"), note("No job, source or trainer has that in its name."))];
  return [card(html("h2", {}, "No jobs yet"), note("A job appears when a trainer sets its data set, or with `croupier job submit`."))];
}

function standby(leader) {
  const heading = html("h2", {}, "This master is a standby");
  if (leader === null) {
    const words = "It knows of no leader, so no task is dealt until one is elected.";
    return card(heading, html("p", { class: "words alarming" }, words));
  }
  const href = `${location.protocol}//${leader.replace(/^https?:\/\//, "")}/`;
  return card(heading, html("p", { class: "words" }, "The leader is ", html("a", { href }, leader), "."));
}

function indexing({ job, files, files_done, bytes, bytes_done }) {
  const words = files ? `Indexing: ${whole(files_done)} of ${counted(files, "file")} done.` : "Listing its files.";
  return card(html("h2", {}, name(job)), html("p", { class: "words" }, words), bar({ done: bytes_done, todo: bytes - bytes_done }));
}

function job(job) {
  const { records, files, tasks, shuffle } = job.dataset;
  const passes = job.passes && `${whole(job.passes)} ${job.passes === 1 ? "pass" : "passes"}`;
  const facts = [counted(records, "record"), files > 0 && counted(files, "file"), counted(tasks, "task"), shuffle && "shuffled", passes];
  const { done, failed, pending, todo } = job.queues;
  const figure = (label, value, kind = "") => html("div", {}, html("dt", { class: kind }, label), html("dd", {}, value));
  return card(
    html("div", { class: "heading" }, html("h2", {}, name(job.name)), quiet(facts.filter(Boolean).join(" · "))),
    html("p", { class: job.alarming ? "words alarming" : "words" }, job.waiting_for),
    html("div", { class: "columns" },
      html("div", {},
        html("dl", { class: "figures large" },
          figure(job.finished ? "Finished" : `Pass ${job.pass}`, `${Math.floor(((done + job.processed) / records) * 100)}%`),
          figure("Elapsed", duration(job.elapsed_ms)),
          figure("Time left", orDash(job.left_ms, duration)),
          figure("Records/s", orDash(job.rate, rough))),
        bar({ done, failed, pending, todo }),
        html("dl", { class: "figures queues" },
          Object.entries({ done, pending, todo, failed }).map(([queue, count]) => figure(queue, whole(count), `key ${queue}`))),
        job.processed > 0 && note(`Of the pending records, ${whole(job.processed)} are processed and wait for their file to close.`),
        job.redealt > 0 && note(`About ${counted(job.redealt, "record")} came twice in this pass.`)),
      plot(job.history)),
    job.source && sources([job.source]),
    html("div", { class: "columns" }, trainers(job), html("div", {}, failures(job), ledgers(job.ledgers))),
  );
}

function mix(mix) {
  const { failures, failures_found, source_count } = mix;
  const cells = ({ source, cause, pass, records }) => [name(source), name(cause), String(pass), whole(records)];
  const partly = (shown, all) => shown < all && note(`${whole(shown)} of ${whole(all)} shown. The search box narrows them by source.`);
  return card(
    html("div", { class: "heading" }, html("h2", {}, name(mix.mix)), quiet(`a mix of ${counted(source_count, "source")}`)),
    html("p", { class: mix.alarming ? "words alarming" : "words" }, mix.activity),
    mix.waits && html("p", { class: "waits" }, quiet("Waits for data: "), mix.waits),
    sources(mix.sources),
    partly(mix.sources.length, source_count),
    html("h3", {}, "Failures ", failures.length === 0 && quiet("none")),
    failures.length > 0 && table("failures by-source", ["Source", "Cause", "Pass", "Records"], failures.map(cells)),
    partly(failures.length, failures_found),
  );
}

function sources(sources) {
  const cells = (source) => [
    name(source.name),
    percent(source.weight),
    ...[source.passes, source.records, source.tokens, source.dropped].map(whole),
    html("span", { class: source.failed > 0 ? "bad" : "" }, whole(source.failed)),
    source.cut > 0 ? `${whole(source.cut)} (${counted(source.cut_tokens, "token")})` : "0",
  ];
  return table("sources", ["Source", "Weight", "Passes", "Records", "Tokens", "Dropped", "Failed", "Cut"], sources.map(cells));
}

function bar(parts) {
  const total = Object.values(parts).reduce((sum, count) => sum + count, 0) || 1;
  let before = 0;
  const rectangles = Object.entries(parts).map(([kind, count]) => {
    const [x, width] = [before, count].map((part) => `${(part / total) * 100}%`);
    before += count;
    return svg("rect", { class: kind, x, width, height: "100%" });
  });
  return svg("svg", { class: "bar", "aria-hidden": true }, rectangles);
}

/** Each point is the seconds before now, and a rate. */
function plot(points) {
  if (points.length < 2) return html("figure", {}, html("figcaption", {}, quiet("Measuring throughput…")));
  const span = points[0][0];
  const peak = Math.max(...points.map(([, rate]) => rate));
  const line = points.map(([ago, rate]) => `${(100 - (ago / span) * 100).toFixed(2)},${(100 - (rate / (peak || 1)) * 96).toFixed(2)}`).join(" ");
  return html("figure", {},
    html("figcaption", {}, quiet("Throughput"), quiet(`peak ${rough(peak)} records/s`)),
    svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Throughput over time" },
      svg("polygon", { points: `0,100 ${line} 100,100` }),
      svg("polyline", { points: line })),
    html("div", { class: "axis" }, quiet(`${duration(span * 1000)} ago`), quiet("now")));
}

function table(kind, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("div", { class: "scroll" }, html("table", { class: kind }, html("thead", {}, head), html("tbody", {}, body)));
}

function trainers(job) {
  const { counts, found, expanded, rows } = job.trainers;
  const summary = counts.filter(([, count]) => count > 0).map(([condition, count]) => `${whole(count)} ${condition}`);
  const cells = (trainer) => [
    name(trainer.name),
    html("span", { class: `badge ${trainer.condition}` }, trainer.condition),
    orDash(trainer.rate, rough),
    trainer.waits,
    whole(trainer.pending),
    whole(trainer.consumed),
    `${duration(trainer.silent_ms)} ago`,
  ];
  const more = found > rows.length;
  return html("div", {},
    html("h3", {}, "Trainers ", quiet(summary.join(" · ") || "none")),
    rows.length > 0 && table("trainers", ["Name", "State", "Records/s", "Waits", "Holds", "Consumed", "Heartbeat"], rows.map(cells)),
    (more || expanded) && html("p", {},
      html("button", { type: "button", value: job.name }, expanded ? "Show fewer" : "Show more"),
      quiet(` ${whole(rows.length)} of ${whole(found)} shown, those in trouble first`)));
}

function failures({ failures, failed_pass }) {
  if (failures.length === 0) return html("div", {}, html("h3", {}, "Failures ", quiet("none")));
  const rows = failures.map(({ cause, ranges, records }) => [name(cause), whole(ranges), whole(records)]);
  return html("div", {}, html("h3", {}, "Failures ", quiet(`in pass ${failed_pass}`)), table("failures", ["Cause", "Ranges", "Records"], rows));
}

function ledgers(ledgers) {
  const cells = ({ pass, duration_ms, done, redealt, failed, skipped }) => [
    String(pass),
    duration(duration_ms),
    whole(done),
    whole(redealt),
    html("span", { class: failed > 0 ? "bad" : "" }, whole(failed)),
    whole(skipped),
  ];
  return html("div", {},
    html("h3", {}, "Recent passes ", ledgers.length === 0 && quiet("none finished")),
    ledgers.length > 0 && table("ledgers", ["Pass", "Took", "Done", "Redealt", "Failed", "Skipped"], ledgers.map(cells)));
}
