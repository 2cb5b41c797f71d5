// What a page shows while it waits, when it has nothing, and when it fails.
import { html } from "../vendor/preact.js";

export const Notice = ({ tone, children }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "note"}>${children}</div>`;

export const Empty = ({ title, action, children }) =>
  html`<div class="empty">
    <h2>${title}</h2>
    <p>${children}</p>
    ${action}
  </div>`;

/** Renders `children(data)` for the state that `useLoad` returns. */
export function Loaded({ state: { data, error, reload }, children }) {
  return html`
    ${error &&
    html`<${Notice} tone="bad">
      <p>${error.message}${data && " What follows may be out of date."}</p>
      <button onClick=${reload}>Try again</button>
    <//>`}
    ${data ? children(data) : !error && html`<p class="loading" role="status">Loading…</p>`}
  `;
}

/** The last error and the notes of a pipeline, table or view. */
export function Problems({ of: { name, last_error: failure, notes = [] } }) {
  return html`
    ${failure && html`<${Notice} tone="bad"><p><strong>${name}</strong> ${failure.message}</p><//>`}
    ${notes.map((note) => html`<${Notice} tone="info"><p><strong>${name}</strong> ${note}</p><//>`)}
  `;
}
