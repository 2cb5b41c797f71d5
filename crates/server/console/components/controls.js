import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { count } from "../lib/format.js";
import { dismiss, toast } from "./toasts.js";

/** Runs `action` once at a time and reports its message. It is never disabled, which would drop focus. */
export function ActionButton({ action, onDone, toneOf, children, ...attributes }) {
  const [busy, setBusy] = useState(false);
  const report = useRef();
  async function run(event) {
    // By the second click of a double click, Stop may have become Start.
    if (busy || event.detail > 1) return;
    setBusy(true);
    dismiss(report.current);
    try {
      const answer = await action();
      if (answer?.message) report.current = toast(answer.message, toneOf?.(answer));
    } catch (error) {
      report.current = toast(error.message, "bad");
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

/**
 * A modal form. It closes when `onSubmit(fields, signal)` or `onRemove(signal)` succeeds, and shows the error when
 * that fails. Closing it aborts the signal.
 */
export function Dialog({ title, submit, tone = "primary", onSubmit, onRemove, onClose, children }) {
  const dialog = useRef();
  const [{ busy, error }, setProgress] = useState({});
  const [closed] = useState(() => new AbortController());
  useLayoutEffect(() => {
    dialog.current.showModal();
    return () => closed.abort();
  }, []);

  function cancel() {
    closed.abort();
    dialog.current.close();
  }

  async function attempt(action) {
    if (busy) return;
    setProgress({ busy: true });
    try {
      await action(closed.signal);
      dialog.current?.close();
    } catch (failure) {
      setProgress({ error: failure });
    }
  }

  function send(event) {
    event.preventDefault();
    attempt((signal) => onSubmit(Object.fromEntries(new FormData(event.target)), signal));
  }

  // By the second click of a double click, the next dialog may lie under the pointer.
  const singly = (event) => event.detail > 1 && event.preventDefault();

  return html`<dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
    <form onSubmit=${send}>
      <h2>${title}</h2>
      ${children} ${error && html`<p class="bad text" role="alert">${error.message}</p>`}
      <div class="actions">
        ${onRemove && html`<button type="button" class="remove" onClick=${() => attempt(onRemove)}>Remove</button>`}
        <button type="button" onClick=${cancel}>Cancel</button>
        <button class=${tone} aria-busy=${busy} onClick=${singly}>${submit}</button>
      </div>
    </form>
  </dialog>`;
}
