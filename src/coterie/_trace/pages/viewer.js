// Keeps a page current, and adds a few keys. Every page also works without it.
"use strict";

const root = document.documentElement;
const theme = document.getElementById("theme");
root.dataset.theme = localStorage.theme ?? "";
theme.hidden = false;
theme.onclick = () => {
  const now = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = localStorage.theme = now === "dark" ? "light" : "dark";
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("textarea") && key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.form.requestSubmit();
  } else if (key === "/" && !target.matches("input, textarea")) {
    event.preventDefault();
    document.querySelector("[name=q]").focus();
  } else if (target.matches(".bar") && (key === "ArrowLeft" || key === "ArrowRight")) {
    (key === "ArrowLeft" ? target.previousElementSibling : target.nextElementSibling)?.focus();
  }
});

// Changes only what differs, so that focus, selections and half-typed answers stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE || old.id !== fresh.id) {
    return old.replaceWith(fresh);
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (child.id && !ids.has(child.id)) {
      if (child.nextSibling?.nodeType === Node.TEXT_NODE) child.nextSibling.remove();
      child.remove();
    }
  }
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  news.forEach((child, index) => (olds[index] ? patch(olds[index], child) : old.append(child)));
  olds.slice(news.length).forEach((child) => child.remove());
}

async function follow() {
  let version = "";
  let took = 0;
  for (let marked; (marked = document.querySelector("[data-follow]")); ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(marked.dataset.follow, 3 * took)));
    if (document.hidden || document.querySelector("[role=alert]")) continue;
    const began = performance.now();
    try {
      const reply = await fetch(location.href, { headers: { "If-None-Match": version }, cache: "no-store" });
      if (reply.status === 200) {
        version = reply.headers.get("ETag") ?? "";
        const page = new DOMParser().parseFromString(await reply.text(), "text/html");
        patch(document.querySelector("main"), page.querySelector("main"));
      }
      took = performance.now() - began;
    } catch {
      took = 1000; // the viewer has stopped, and may be started again
    }
  }
}
follow();
