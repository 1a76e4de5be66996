// Keeps a page current, and says so when it cannot.
import { patch } from "./patch.js";

// The pause between updates is at least this many times as long as the last update took.
const BACKOFF_FACTOR = 3;
// A viewer that has not answered after this long is taken to be out of reach.
const TIMEOUT_MS = 20000;

let etag = "";
let updatedAt = new Date();
let latestUpdate = Promise.resolve();

export function say(text) {
  document.getElementById("notice").textContent = text;
}

// Fetches the page again and shows what has changed. Updates take turns, so an older one never comes last.
export function update() {
  latestUpdate = latestUpdate.then(fetchAndShow);
  return latestUpdate;
}

async function fetchAndShow() {
  let response, page;
  try {
    const options = { headers: { "If-None-Match": etag }, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) };
    response = await fetch(location.href, options);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    markStale("The viewer cannot be reached.");
    return;
  }
  // The page of a run that is gone takes the place of the run's own.
  if (response.ok || response.status === 404) {
    show(page.querySelector("main"));
    etag = response.headers.get("ETag") ?? "";
  } else if (response.status !== 304) {
    markStale(page.querySelector("h1")?.textContent ?? `The viewer answered ${response.status}.`);
    return;
  }
  updatedAt = new Date();
  document.getElementById("stale").textContent = "";
}

function show(main) {
  const typedIn = [...document.querySelectorAll("main textarea")].filter((box) => box.value !== box.defaultValue);
  patch(document.querySelector("main"), main);
  for (const box of typedIn.filter((box) => !box.isConnected)) {
    const kept = document.createElement("pre");
    kept.textContent = box.value;
    kept.tabIndex = 0;
    document.getElementById("typed").append(kept);
    document.getElementById("typed").hidden = false;
  }
}

// What was going on when the page was last current may have ended since.
function markStale(reason) {
  etag = "";
  document.getElementById("stale").textContent = `${reason} This page is from ${updatedAt.toLocaleTimeString()}.`;
  for (const badge of document.querySelectorAll(".badge.running, .badge.queued")) {
    badge.className = "badge";
    badge.textContent = "unknown";
  }
  document.querySelector(".working")?.replaceChildren();
}

// Updates the page for as long as it has a `data-follow` attribute, which gives the interval in milliseconds.
export async function follow() {
  let lastUpdateMs = 0;
  for (let followed; (followed = document.querySelector("[data-follow]")); ) {
    const pause = Math.max(followed.dataset.follow, BACKOFF_FACTOR * lastUpdateMs);
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const startedAt = performance.now();
    await update();
    lastUpdateMs = performance.now() - startedAt;
  }
}
