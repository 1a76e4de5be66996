// Adds a theme button and a few keys, sends answers, and keeps a page current. Pages also work without it.
import { follow, say, update } from "./follow.js";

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

// Sends an answer without leaving the page, so that a refusal or a lost connection leaves the form as it is.
async function sendAnswer(event) {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const refusal = form.querySelector("[role=alert]");
  const card = form.closest(".ask");
  refusal.textContent = "";

  let response;
  try {
    response = await fetch(form.action, { method: "POST", body, headers: { Accept: "text/plain" } });
  } catch {
    refusal.textContent = "The viewer cannot be reached, so your answer may not be recorded. Send it again.";
    return;
  }
  const message = await response.text();
  if (response.ok) {
    form.reset();
  } else {
    refusal.textContent = message;
  }
  await update();
  if (!form.isConnected) {
    // The form is gone, and with it the place for a reason.
    say(response.ok && card.isConnected ? "" : message);
    (card.isConnected ? card : document.querySelector("main")).focus();
  }
}

setUpThemeButton();
addEventListener("keydown", handleKey);
addEventListener("submit", sendAnswer);
follow();
