// Refresh the view every two seconds, change it in place where a control asks, and say when the server is silent.
import { prepareCharts, showTip } from "./charts.js";
import { morph } from "./morph.js";

const PAUSE = 2000, WARN_AFTER = 4000, GIVE_UP_AFTER = 60000;
const offline = document.getElementById("offline");
let timer, isLoading = false, shownUrl = address(), answered = new Date(), released = Promise.resolve();

function address() {
  return location.pathname + location.search;
}

function warn(reason) {
  const text = `${reason} The figures are from ${answered.toISOString().slice(11, 19)} UTC.`;
  if (offline.textContent !== text) offline.textContent = text;
  offline.hidden = false;
}

// One request at a time: a slider that is dragged must not queue up work on the server.
async function refresh() {
  if (isLoading) return;
  clearTimeout(timer);
  const url = address(), began = performance.now();
  const warning = setTimeout(() => offline.hidden && warn("The server is slow to answer."), WARN_AFTER);
  isLoading = true;
  try {
    if (!document.hidden) await load(url);
  } catch {
    warn("The server does not answer.");
  }
  clearTimeout(warning);
  isLoading = false;
  document.body.ariaBusy = url !== address();
  // A slow view leaves the server at least half its time.
  timer = setTimeout(refresh, url !== address() ? 0 : Math.min(Math.max(PAUSE, performance.now() - began), 5 * PAUSE));
}

async function load(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_AFTER) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.querySelector("main")) throw new Error("not the page");
  prepareCharts(fresh);
  // The slider is the one thing that must be answered while it is held.
  if (document.activeElement.type !== "range") await released;
  for (const part of ["#health", "main"]) morph(document.querySelector(part), fresh.querySelector(part), url === shownUrl);
  document.title = fresh.title;
  [shownUrl, answered, offline.hidden] = [url, new Date(), true];
  showTip();
}

function show(query, how) {
  const fields = [...query].filter(([, value]) => value);
  history[how](null, "", `?${new URLSearchParams(fields)}`);
  document.body.ariaBusy = true;
  refresh();
}

function changed(fields, resets = "") {
  const query = new URLSearchParams(location.search);
  for (const field of resets.split(" ")) query.delete(field);
  for (const [field, value] of fields) query.set(field, value);
  return query;
}

function close(menu) {
  if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
  menu.open = false;
}

addEventListener("keydown", ({ key }) => key === "Escape" && document.querySelectorAll("details[open]").forEach(close));

addEventListener("click", event => {
  document.querySelectorAll("details[open]").forEach(menu => menu.contains(event.target) || close(menu));
  const link = event.target.closest("a.stay");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    show(new URLSearchParams(link.search), "pushState");
  }
});

addEventListener("submit", event => {
  const form = event.target;
  event.preventDefault();
  if (!form.matches(".stay")) return;
  show(changed(new FormData(form), form.dataset.resets), "pushState");
  close(form.closest("details"));
});

addEventListener("input", ({ target: { form, name, value } }) => {
  if (form.matches(".live")) show(changed([[name, value]], form.dataset.resets), "replaceState");
});

addEventListener("period", ({ detail }) => show(changed(Object.entries(detail), "span"), "pushState"));

// Nothing moves between the press and the release of a click, or while text is being selected.
addEventListener("pointerdown", () => {
  released = new Promise(resolve => {
    const ends = ["pointerup", "pointercancel", "contextmenu", "dragend", "blur"];
    const end = () => (ends.forEach(name => removeEventListener(name, end)), setTimeout(resolve, 50));
    ends.forEach(name => addEventListener(name, end));
  });
});

addEventListener("popstate", refresh);
addEventListener("visibilitychange", refresh);
prepareCharts(document);
timer = setTimeout(refresh, PAUSE);
