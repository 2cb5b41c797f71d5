// Back and Forward return to where the page was scrolled. The browser gives up before its data arrives.

const places = new Map();
let entry;
let wanted = null;

function enter() {
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  wanted = places.get(entry) ?? null;
}

function restore() {
  if (wanted == null) return;
  scrollTo(0, wanted);
  if (Math.abs(scrollY - wanted) < 1) wanted = null;
}

/** Call it once a new page is drawn. */
export function placePage() {
  if (wanted == null) scrollTo(0, 0);
  restore();
}

history.scrollRestoration = "manual";
enter();
// This comes before `hashchange`, while the old page is still drawn.
addEventListener("popstate", () => {
  places.set(entry, wanted ?? scrollY);
  enter();
});
for (const input of ["wheel", "pointerdown", "keydown"]) addEventListener(input, () => (wanted = null), { passive: true });
new ResizeObserver(restore).observe(document.body);
