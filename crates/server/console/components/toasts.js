import { html } from "../vendor/preact.js";
import { useStore } from "../lib/hooks.js";
import { createStore } from "../lib/store.js";

const SHOWN_MS = 7000;
const toasts = createStore([]);
export const dismiss = (gone) => toasts.set(toasts.get().filter((shown) => shown !== gone));

/** Reports how an action ended. A failure, and what offers to `undo()`, stay until they are dismissed. */
export function toast(message, tone = "good", undo = null) {
  const added = { message, tone, undo };
  toasts.set([...toasts.get().filter((shown) => shown.undo || shown.message !== message).slice(-2), added]);
  if (tone === "good" && !undo) setTimeout(() => dismiss(added), SHOWN_MS);
  return added;
}

function takeBack(shown) {
  dismiss(shown);
  shown.undo().catch((error) => toast(error.message, "bad", shown.undo));
}

export const Toasts = () =>
  html`<div class="toasts" role="status">
    ${useStore(toasts).map(
      (shown) => html`<div key=${shown} class="toast ${shown.tone}">
        <p>${shown.message}</p>
        ${shown.undo && html`<button onClick=${() => takeBack(shown)}>Undo</button>`}
        <button class="quiet" aria-label="Dismiss" onClick=${() => dismiss(shown)}>×</button>
      </div>`,
    )}
  </div>`;
