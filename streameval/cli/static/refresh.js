// Replace the page's content every two seconds, and say so when that fails.
const PAUSE = 2000, PATIENCE = 30000;
const scrollers = () => [...document.querySelectorAll("nav, figure")];

async function refresh() {
  try {
    if (document.hidden) return;
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const places = scrollers().map(box => [box.scrollLeft, box.scrollTop]);
    document.querySelector("main").replaceChildren(...fresh.querySelector("main").childNodes);
    scrollers().forEach((box, i) => box.scrollTo(...places[i] ?? [0, 0]));
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  } finally {
    setTimeout(refresh, PAUSE);
  }
}

setTimeout(refresh, PAUSE);
