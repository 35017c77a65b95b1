// A point's details on hover, on touch and by the arrow keys; and a drag across a time chart chooses a period.

const tip = document.getElementById("tip");
let active = null; // The chart, and its point's time or position: a refresh may move the point itself.
let dragged = null; // The point at which a drag began.

const pointsOf = chart => [...chart.querySelectorAll(".point, .mark")];
const placeOf = (point, at) => point.dataset.x ?? `#${at}`;

export function prepareCharts(page) {
  for (const title of page.querySelectorAll(".point > title, .mark > title")) {
    title.parentNode.dataset.tip = title.textContent; // Or the browser would show a tooltip of its own.
    title.remove();
  }
  for (const plot of page.querySelectorAll("svg.plot")) plot.setAttribute("tabindex", 0);
}

function activate(point) {
  const chart = point?.closest("figure");
  active = chart && { chart, place: placeOf(point, pointsOf(chart).indexOf(point)) };
  showTip();
}

function activePoint() {
  return active?.chart.isConnected && pointsOf(active.chart).find((one, at) => placeOf(one, at) === active.place);
}

export function showTip() {
  const point = activePoint();
  document.querySelectorAll("svg .active").forEach(one => one.classList.remove("active"));
  tip.hidden = !point;
  if (!point) return;
  draggedOver(point).forEach(one => one.classList.add("active"));
  if (tip.textContent !== point.dataset.tip) tip.textContent = point.dataset.tip;
  const box = point.getBoundingClientRect(), room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const left = box.right + 8 <= room ? box.right + 8 : box.left - 8 - tip.offsetWidth;
  const isBeside = left >= 8, top = isBeside ? box.top : box.top - tip.offsetHeight - 8;
  tip.style.translate = `${(isBeside ? left : room / 2) + scrollX}px ${top + scrollY}px`;
}

function draggedOver(point) {
  const steps = [...active.chart.querySelectorAll("[data-x]")], ends = [dragged, point].map(one => steps.indexOf(one));
  return ends.includes(-1) ? [point] : steps.slice(Math.min(...ends), Math.max(...ends) + 1);
}

// A finger's events all go to the element that it first touched, so look at what is under it.
const pointAt = event => document.elementFromPoint(event.clientX, event.clientY)?.closest(".point, .mark");

addEventListener("pointermove", event => activate(pointAt(event) ?? (dragged && activePoint())));

addEventListener("pointerdown", event => {
  const point = pointAt(event);
  dragged = event.pointerType === "mouse" && event.button === 0 && point?.matches("[data-unit] [data-x]") ? point : null;
  activate(point);
});

addEventListener("pointerup", () => {
  const steps = dragged && activePoint() ? draggedOver(activePoint()) : [];
  dragged = null;
  if (steps.length < 2) return;
  const isOfRows = active.chart.closest("[data-unit]").dataset.unit === "rows";
  const moment = text => isOfRows ? Number(text) : new Date(Math.round(1000 * text)).toISOString().replace(/(\.000)?Z/, "");
  const detail = { start: moment(steps[0].dataset.x), end: moment(steps.at(-1).dataset.end) };
  activate(null);
  dispatchEvent(new CustomEvent("period", { detail }));
});

addEventListener("keydown", event => {
  if (event.key === "Escape") activate(null);
  if (!event.target.matches("svg.plot") || event.altKey || event.metaKey) return;
  const points = pointsOf(event.target), at = points.indexOf(activePoint()), last = points.length - 1;
  const next = { ArrowLeft: at < 0 ? last : at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  activate(points[Math.max(0, Math.min(next, last))]);
});

addEventListener("focusout", event => active?.chart.contains(event.target) && activate(null));
