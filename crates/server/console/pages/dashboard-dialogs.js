import { html, useState } from "../vendor/preact.js";
import { Dialog, Select } from "../components/controls.js";
import { toast } from "../components/toasts.js";
import { AxisControls, FORMS } from "../components/visual.js";
import { api } from "../lib/api.js";
import { newDashboard, ownChanges, replacePanel } from "../lib/dashboard.js";
import { useLoad } from "../lib/hooks.js";
import { navigate } from "../lib/route.js";

const WIDTHS = [
  [3, "A quarter"],
  [4, "A third"],
  [6, "Half"],
  [8, "Two thirds"],
  [12, "The whole page"],
];

/** In twelfths of the page. */
export const widthOf = (panel) => Math.min(12, Math.max(2, panel.width ?? (panel.chart === "number" ? 3 : 6)));

export function NewDashboard({ onClose }) {
  async function create({ title }, signal) {
    const { name } = await api.saveDashboard(newDashboard(title, await api.dashboards(signal)));
    onClose();
    navigate("dashboards", name);
  }
  return html`<${Dialog} title="New dashboard" submit="Create" onSubmit=${create} onClose=${onClose}>
    <label>Title<input name="title" required /></label>
  <//>`;
}

export function EditDashboard({ dashboard, onSaved, onClose }) {
  function save({ title, seconds }, signal) {
    const edited = { title, refresh_seconds: Number(seconds) };
    return api.changeDashboard(dashboard.name, (stored) => ownChanges(dashboard, edited, stored), signal).then(onSaved);
  }
  return html`<${Dialog} title="Settings" submit="Save" onSubmit=${save} onClose=${onClose}>
    <label>Title<input name="title" required defaultValue=${dashboard.title} /></label>
    <label>
      Seconds between refreshes, or 0 for none
      <input name="seconds" type="number" min="0" max="86400" required defaultValue=${dashboard.refresh_seconds} />
    </label>
  <//>`;
}

export function DeleteDashboard({ dashboard, onSaved, onClose }) {
  async function remove() {
    await api.deleteDashboard(dashboard.name);
    onClose();
    navigate("dashboards");
    onSaved();
  }
  return html`<${Dialog} title="Delete the dashboard" submit="Delete" tone="danger" onSubmit=${remove} onClose=${onClose}>
    <p>This deletes ${dashboard.title} and its saved queries for everyone. No table is touched.</p>
  <//>`;
}

export function EditPanel({ dashboard, index, onSaved, onClose }) {
  const old = dashboard.panels[index];
  const [sql, setSql] = useState(old.sql);
  const [sampled, sample] = useState(old.sql);
  const tried = useLoad((signal) => api.read({ ...old, sql: sampled }, signal, { max_rows: 1 }), [sampled]);
  const columns = tried.data?.results.findLast((result) => result.columns.length)?.columns;
  const [chosen, setChosen] = useState({ chart: old.chart ?? "table", width: widthOf(old), position: index });
  const select = (label, field, options) =>
    html`<${Select} label=${label} options=${options} value=${chosen[field]} onChange=${(value) => setChosen({ ...chosen, [field]: value })} />`;

  const { position, ...form } = chosen;
  const change = (edit, signal) => api.changeDashboard(dashboard.name, ({ panels }) => ({ panels: edit(panels) }), signal).then(onSaved);
  async function save({ title }, signal) {
    const panel = { ...old, ...form, title, sql };
    // Only a new query is tried, so that a failing panel can still be moved or renamed.
    if (sql !== old.sql) await api.read(panel, signal, { max_rows: 1 });
    await change((panels) => replacePanel(panels, old, panel, position), signal);
  }
  async function remove(signal) {
    await change((panels) => replacePanel(panels, old, null), signal);
    toast(`Removed ${old.title}.`, "good", () => change((panels) => panels.toSpliced(index, 0, old)));
  }

  const positions = dashboard.panels.map((_, place) => [place, `${place + 1}`]);
  return html`<${Dialog} title="Edit the panel" submit="Save" onSubmit=${save} onRemove=${remove} onClose=${onClose}>
    <label>Title<input name="title" required defaultValue=${old.title} /></label>
    <label>Query<textarea name="sql" rows="7" required spellcheck=${false} value=${sql} onInput=${(event) => setSql(event.target.value)} onBlur=${() => sample(sql)} /></label>
    <div class="fields">
      ${select("Show as", "chart", FORMS)} ${select("Width", "width", WIDTHS)} ${select("Position", "position", positions)}
    </div>
    ${columns && html`<${AxisControls} columns=${columns} spec=${{ ...old, ...form }} onChange=${(spec) => setChosen({ ...chosen, ...spec })} />`}
  <//>`;
}
