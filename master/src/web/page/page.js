// Asks the master for its state once a second, and shows it.

import { update } from "./dom.js";
import { duration, overview } from "./views.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 10_000;
const STALE_SECONDS = 30;

const [main, role, search, trouble] = ["main", "#role", "#search", "#trouble"].map((name) => document.querySelector(name));
let expanded = null;
let heardAt = Date.now();
let latestRequest = 0;
let timer;

async function load() {
  // Not relative to the document's URL, since fetch refuses one that holds a password.
  const url = new URL("page.json", location.origin + location.pathname);
  url.searchParams.set("search", search.value);
  if (expanded !== null) url.searchParams.set("expanded", expanded);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

function warn(text) {
  trouble.hidden = !text;
  trouble.textContent = text;
  main.classList.toggle("stale", Boolean(text));
}

function troubleIn({ stall, age_seconds }) {
  if (stall) return `This master has been ${stall}.`;
  return age_seconds >= STALE_SECONDS ? `The queue has not answered for ${duration(age_seconds * 1000)}: see the master's log.` : "";
}

function show(report) {
  heardAt = Date.now();
  role.textContent = `${report.leading ? "leader" : "standby"} · ${location.host} · ${report.version}`;
  warn(troubleIn(report));
  update(main, overview(report, search.value));
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const outcome = await load().catch((error) => error);
  if (request !== latestRequest) return;
  if (!document.hidden) timer = setTimeout(refresh, PAUSE_MS);
  if (outcome instanceof Error) {
    warn(`This master has not answered for ${duration(Date.now() - heardAt)} (${outcome.message}). Still trying.`);
  } else {
    show(outcome);
  }
}

main.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  expanded = expanded === target.value ? null : target.value;
  refresh();
});
search.addEventListener("input", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
