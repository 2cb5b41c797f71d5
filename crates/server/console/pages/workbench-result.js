import { html, useState } from "../vendor/preact.js";
import { ActionButton, Dialog, Select } from "../components/controls.js";
import { Card } from "../components/layout.js";
import { Loaded, Notice } from "../components/states.js";
import { toast } from "../components/toasts.js";
import { AxisControls, FORMS, Visual } from "../components/visual.js";
import { api } from "../lib/api.js";
import { BYTE_ORDER_MARK, toCsv } from "../lib/csv.js";
import { newDashboard } from "../lib/dashboard.js";
import { count, counted } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";

/** The page holds only the start of a long result, so the server runs its query again for all of it. */
async function download(result, query) {
  const parts = result.truncated ? [BYTE_ORDER_MARK, await api.csv(query)] : [toCsv(result)];
  const href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "result.csv" }).click();
  URL.revokeObjectURL(href);
}

function AddToDashboard({ panel, onClose }) {
  const dashboards = useLoad(api.dashboards, []);
  const [chosen, choose] = useState();
  const target = chosen === undefined ? (dashboards.data?.[0]?.name ?? null) : chosen;

  async function save({ title, dashboardTitle }, signal) {
    // The panel may change nothing, so it is tried that way first.
    await api.read(panel, signal, { max_rows: 1 });
    const added = { ...panel, title };
    const saved = target
      ? await api.changeDashboard(target, ({ panels }) => ({ panels: [...panels, added] }), signal)
      : await api.saveDashboard({ ...newDashboard(dashboardTitle, await api.dashboards(signal)), panels: [added] });
    toast(`Added ${title} to ${saved.title}.`);
  }

  const destination = (list) => html`
    <${Select}
      label="Dashboard"
      options=${[...list.map(({ name, title }) => [name, title]), [null, "A new dashboard"]]}
      value=${target}
      onChange=${choose}
    />
    ${!target && html`<label>Title of the dashboard<input name="dashboardTitle" required /></label>`}
  `;
  return html`<${Dialog} title="Add to a dashboard" submit="Add" onSubmit=${save} onClose=${onClose}>
    <label>Title of the panel<input name="title" required /></label>
    <${Loaded} state=${dashboards}>${destination}<//>
  <//>`;
}

/** One statement's result. The chosen form outlasts a run, so a query can be tuned under its chart. */
export function Result({ run, result, query }) {
  const [spec, setSpec] = useState({ chart: "table" });
  const [adding, setAdding] = useState(false);
  if (!result.columns?.length) return html`<${Notice} tone="good"><p>${result.message ?? "Done."}</p><//>`;

  const actions = html`
    <${Select} label="Show as" options=${FORMS} value=${spec.chart} onChange=${(chart) => setSpec({ ...spec, chart })} />
    ${(query || !result.truncated) && html`<${ActionButton} action=${() => download(result, query)}>Download CSV<//>`}
    ${query && html`<button onClick=${() => setAdding(true)}>Add to dashboard</button>`}
  `;
  return html`<${Card} class="result" title="${result.truncated ? "The first " : ""}${counted(result.rows.length, "row")} in ${count(result.elapsed_ms)} ms" actions=${actions}>
    ${result.truncated &&
    html`<${Notice} tone="warning">
      <p>The result has more rows than this page and its chart show.${query && " Download CSV gives all of them."}</p>
    <//>`}
    <${AxisControls} columns=${result.columns} spec=${spec} onChange=${setSpec} />
    <${Visual} key=${run} result=${result} spec=${spec} />
    ${adding && html`<${AddToDashboard} panel=${{ ...spec, ...query }} onClose=${() => setAdding(false)} />`}
  <//>`;
}
