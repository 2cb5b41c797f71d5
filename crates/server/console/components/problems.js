import { html } from "../vendor/preact.js";
import { ago, count } from "../lib/format.js";
import { causes } from "../lib/status.js";
import { Notice } from "./states.js";

const MOST_IN_VIEW = 3;

function Cause({ cause: { tone, message, atMs, names }, now }) {
  const [first, ...others] = names;
  const age = atMs != null && html` <span class="muted">Last tried ${ago(atMs, now)}.</span>`;
  return html`<${Notice} tone=${tone}>
    <p><strong>${first}</strong> ${message}${age}</p>
    ${others.length > 0 &&
    html`<details><summary>The same for ${count(others.length)} more</summary><p>${others.join(", ")}</p></details>`}
  <//>`;
}

/** The last errors and the notes of pipelines, tables or views, with one notice for each cause. */
export function Problems({ of: items, now }) {
  const notices = causes(items).map((cause) => html`<${Cause} key=${cause.key} cause=${cause} now=${now} />`);
  const rest = notices.slice(MOST_IN_VIEW);
  return html`
    ${notices.slice(0, MOST_IN_VIEW)}
    ${rest.length > 0 && html`<details><summary>More notices: ${count(rest.length)}</summary><div class="stack">${rest}</div></details>`}
  `;
}
