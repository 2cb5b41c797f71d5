import { html, useEffect, useRef } from "../vendor/preact.js";
import { token, tokenRefused } from "../lib/api.js";

export function TokenPrompt() {
  const input = useRef();
  useEffect(() => input.current.focus(), []);

  function submit(event) {
    event.preventDefault();
    token.set(input.current.value.trim());
    tokenRefused.set(false);
  }

  return html`<form class="card padded token-prompt" onSubmit=${submit}>
    <h1>This server needs its token</h1>
    <p class="muted">
      It is the value of <code>FRAZIL_TOKEN</code> where the server runs. The console forgets it when this tab closes.
    </p>
    <label>Token<input ref=${input} type="password" required pattern="[ -~]+" autocomplete="current-password" /></label>
    ${token.get() && html`<p class="bad text" role="alert">The server refused the last token.</p>`}
    <button class="primary">Open the console</button>
  </form>`;
}
