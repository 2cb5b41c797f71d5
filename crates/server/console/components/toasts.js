import { html } from "../vendor/preact.js";
import { useStore } from "../lib/hooks.js";
import { createStore } from "../lib/store.js";

const SHOWN_MS = 7000;
const toasts = createStore([]);
const dismiss = (gone) => toasts.set(toasts.get().filter((shown) => shown !== gone));

/** Reports how an action ended. A failure stays until it is dismissed. */
export function toast(message, tone = "good") {
  const added = { message, tone };
  toasts.set([...toasts.get().filter((shown) => shown.message !== message).slice(-2), added]);
  if (tone === "good") setTimeout(() => dismiss(added), SHOWN_MS);
}

export const Toasts = () =>
  html`<div class="toasts" role="status">
    ${useStore(toasts).map(
      (shown) => html`<div key=${shown} class="toast ${shown.tone}">
        <p>${shown.message}</p>
        <button class="quiet" aria-label="Dismiss" onClick=${() => dismiss(shown)}>×</button>
      </div>`,
    )}
  </div>`;
