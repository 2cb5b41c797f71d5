import { html } from "../vendor/preact.js";
import { useStore } from "../lib/hooks.js";
import { persistentStore } from "../lib/store.js";
import { Icon } from "./icon.js";

const NEXT = { system: "light", light: "dark", dark: "system" };

export const theme = persistentStore("localStorage", "frazil.theme", "system");

function apply(name) {
  document.documentElement.dataset.theme = name;
}
apply(theme.get());
theme.subscribe(apply);
// Charts are painted, not styled, so they must hear of the system's change too.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => theme.set(theme.get()));

export function ThemeButton() {
  const name = useStore(theme);
  return html`<button class="quiet theme" onClick=${() => theme.set(NEXT[name] ?? "system")}>
    <${Icon} name="theme" />Theme: ${name}
  </button>`;
}
