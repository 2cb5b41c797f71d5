import { html } from "../vendor/preact.js";
import { api } from "../lib/api.js";
import { count } from "../lib/format.js";
import { link } from "../lib/route.js";
import { ActionButton } from "./controls.js";

export function StartOrStop({ pipeline: { name, state }, onDone }) {
  const [title, action] = state === "running" ? ["Stop", api.stop] : ["Start", api.start];
  return html`<${ActionButton} aria-label="${title} ${name}" action=${() => action(name)} onDone=${onDone}>${title}<//>`;
}

export const DeadLetterCount = ({ pipeline: { name, dead_letters: number } }) =>
  number ? html`<a href=${link("dead-letters", name)}>${count(number)}</a>` : "0";
