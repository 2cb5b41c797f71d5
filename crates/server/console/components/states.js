// What a page shows while it waits, when it has nothing, and when it fails.
import { html } from "../vendor/preact.js";
import { ago } from "../lib/format.js";

/** One that `isPinned` stays in view while the page scrolls. */
export const Notice = ({ tone, isPinned, children }) =>
  html`<div class="notice ${tone} ${isPinned ? "pinned" : ""}" role=${tone === "bad" ? "alert" : "note"}>${children}</div>`;

export const Empty = ({ title, action, children }) =>
  html`<div class="empty">
    <h2>${title}</h2>
    <p>${children}</p>
    ${action}
  </div>`;

/** Renders `children(data)` for the state that `useLoad` returns. */
export function Loaded({ state: { data, error, isOverdue, staleMs, reload }, children }) {
  const age = staleMs != null && ` What follows is from ${ago(0, staleMs)}.`;
  return html`
    ${(error || isOverdue) &&
    html`<${Notice} tone=${error ? "bad" : "warning"} isPinned>
      <p>${error?.message ?? "Frazil has not answered yet."}${age}</p>
      <button onClick=${reload}>Try again</button>
    <//>`}
    ${data ? children(data) : !error && html`<p class="loading" role="status">Loading…</p>`}
  `;
}
