import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { count } from "../lib/format.js";
import { toast } from "./toasts.js";

/** Runs `action` once at a time and reports its message. It is never disabled, which would drop focus. */
export function ActionButton({ action, onDone, children, ...attributes }) {
  const [busy, setBusy] = useState(false);
  async function run() {
    if (busy) return;
    setBusy(true);
    try {
      const answer = await action();
      if (answer?.message) toast(answer.message);
    } catch (error) {
      toast(error.message, "bad");
    }
    setBusy(false);
    onDone?.();
  }
  return html`<button type="button" ...${attributes} aria-busy=${busy} onClick=${run}>${children}</button>`;
}

/** `options` are pairs of a value and its title. */
export const Select = ({ label, options, value, onChange }) =>
  html`<label>
    ${label}
    <select onChange=${(event) => onChange(options[event.target.selectedIndex][0])}>
      ${options.map(([option, title]) => html`<option selected=${option === value}>${title}</option>`)}
    </select>
  </label>`;

export function Pager({ first, size, total, onChange }) {
  if (total <= size && first === 0) return null;
  const step = (title, to) => {
    const possible = to >= 0 && to < total;
    return html`<button aria-disabled=${!possible} onClick=${() => possible && onChange(to)}>${title}</button>`;
  };
  return html`<div class="pager">
    <span class="muted">${count(first + 1)}–${count(Math.min(first + size, total))} of ${count(total)}</span>
    ${step("Previous", first - size)} ${step("Next", first + size)}
  </div>`;
}

/** A modal form. It closes when `onSubmit(fields)` or `onRemove()` succeeds, and shows the error when that fails. */
export function Dialog({ title, submit, tone = "primary", onSubmit, onRemove, onClose, children }) {
  const dialog = useRef();
  const [{ busy, error }, setProgress] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);

  async function attempt(action) {
    if (busy) return;
    setProgress({ busy: true });
    try {
      await action();
      dialog.current?.close();
    } catch (failure) {
      setProgress({ error: failure });
    }
  }

  function send(event) {
    event.preventDefault();
    attempt(() => onSubmit(Object.fromEntries(new FormData(event.target))));
  }

  return html`<dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
    <form onSubmit=${send}>
      <h2>${title}</h2>
      ${children} ${error && html`<p class="bad text" role="alert">${error.message}</p>`}
      <div class="actions">
        ${onRemove && html`<button type="button" class="remove" onClick=${() => attempt(onRemove)}>Remove</button>`}
        <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
        <button class=${tone} aria-busy=${busy}>${submit}</button>
      </div>
    </form>
  </dialog>`;
}
