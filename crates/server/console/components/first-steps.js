import { html } from "../vendor/preact.js";
import { openInWorkbench, STARTER_SCRIPT } from "../lib/workbench-link.js";
import { Empty } from "./states.js";

export function FirstSteps({ title }) {
  const start = html`<button class="primary" onClick=${() => openInWorkbench(STARTER_SCRIPT)}>Write a pipeline</button>`;
  return html`<${Empty} title=${title} action=${start}>
    A pipeline reads a Kafka topic into an Iceberg table, and takes three SQL statements. To look around with generated
    data first, run <code>frazil demo</code>.
  <//>`;
}
