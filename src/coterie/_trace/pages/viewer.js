// Keeps a page current, and adds a theme button and a few keys. Every page also works without this script.
"use strict";

// The pause between updates is at least this many times as long as the last update took.
const BACKOFF_FACTOR = 3;
// An update that fails counts as having taken this long.
const FAILED_UPDATE_MS = 1000;

function setUpThemeButton() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.theme ?? "";

  const button = document.getElementById("theme");
  button.hidden = false;
  button.onclick = () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const currentTheme = root.dataset.theme || systemTheme;
    const nextTheme = currentTheme === "dark" ? "light" : "dark";
    localStorage.theme = nextTheme;
    root.dataset.theme = nextTheme;
  };
}

// Ctrl-Enter sends an answer, "/" goes to the search box, and the arrow keys move along a lane.
function handleKey(event) {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  } else if (key === "/" && !target.matches("input, textarea")) {
    event.preventDefault();
    document.querySelector("[name=q]").focus();
  } else if (key === "ArrowLeft" && target.matches(".bar")) {
    target.previousElementSibling?.focus();
  } else if (key === "ArrowRight" && target.matches(".bar")) {
    target.nextElementSibling?.focus();
  }
}

// Makes the node `current` equal to `wanted`. It changes only what differs, so that focus, selections and
// half-typed answers stay as they are.
function patch(current, wanted) {
  if (current.isEqualNode(wanted)) return;

  const isSameElement =
    current.nodeType === Node.ELEMENT_NODE && current.nodeName === wanted.nodeName && current.id === wanted.id;
  if (!isSameElement) {
    current.replaceWith(wanted);
    return;
  }
  patchAttributes(current, wanted);
  removeVanishedChildren(current, wanted);
  patchChildren(current, wanted);
}

function patchAttributes(current, wanted) {
  for (const { name } of [...current.attributes]) {
    if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

// Children are compared in order. So one that is gone, such as an answered question, is removed first along
// with the white space after it, or all of the later ones would be replaced.
function removeVanishedChildren(current, wanted) {
  const wantedIds = new Set([...wanted.children].map((child) => child.id));
  for (const child of [...current.children]) {
    if (child.id && !wantedIds.has(child.id)) {
      if (child.nextSibling?.nodeType === Node.TEXT_NODE) child.nextSibling.remove();
      child.remove();
    }
  }
}

function patchChildren(current, wanted) {
  const currentChildren = [...current.childNodes];
  const wantedChildren = [...wanted.childNodes];
  for (const [index, wantedChild] of wantedChildren.entries()) {
    if (index < currentChildren.length) {
      patch(currentChildren[index], wantedChild);
    } else {
      current.append(wantedChild);
    }
  }
  for (const surplusChild of currentChildren.slice(wantedChildren.length)) {
    surplusChild.remove();
  }
}

// Fetches the page again and shows what has changed. Returns the ETag of what is then on the screen.
async function update(etag) {
  const response = await fetch(location.href, { headers: { "If-None-Match": etag }, cache: "no-store" });
  if (response.status !== 200) return etag;

  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  patch(document.querySelector("main"), page.querySelector("main"));
  return response.headers.get("ETag") ?? "";
}

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

// Updates the page for as long as it has a `data-follow` attribute, which gives the interval in milliseconds.
async function follow() {
  let etag = "";
  let lastUpdateMs = 0;
  while (true) {
    const followed = document.querySelector("[data-follow]");
    if (!followed) return;
    await sleep(Math.max(followed.dataset.follow, BACKOFF_FACTOR * lastUpdateMs));

    // A page with an alert is the response to a form, so its address cannot be fetched again.
    if (document.hidden || document.querySelector("[role=alert]")) continue;

    const startedAt = performance.now();
    try {
      etag = await update(etag);
      lastUpdateMs = performance.now() - startedAt;
    } catch {
      // The viewer has stopped, and may be started again.
      lastUpdateMs = FAILED_UPDATE_MS;
    }
  }
}

setUpThemeButton();
addEventListener("keydown", handleKey);
follow();
