import { html, useState } from "../vendor/preact.js";
import { Dialog, Select } from "../components/controls.js";
import { FORMS } from "../components/visual.js";
import { api } from "../lib/api.js";
import { newDashboard, replacePanel } from "../lib/dashboard.js";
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
  async function create({ title }) {
    const { name } = await api.saveDashboard(newDashboard(title, await api.dashboards()));
    onClose();
    navigate("dashboards", name);
  }
  return html`<${Dialog} title="New dashboard" submit="Create" onSubmit=${create} onClose=${onClose}>
    <label>Title<input name="title" required /></label>
  <//>`;
}

export function EditDashboard({ dashboard, onSaved, onClose }) {
  const save = ({ title, seconds }) =>
    api.changeDashboard(dashboard.name, () => ({ title, refresh_seconds: Number(seconds) })).then(onSaved);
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
  const [old] = useState(dashboard.panels[index]);
  const [chosen, setChosen] = useState({ chart: old.chart ?? "table", width: widthOf(old), position: index });
  const select = (label, field, options) =>
    html`<${Select} label=${label} options=${options} value=${chosen[field]} onChange=${(value) => setChosen({ ...chosen, [field]: value })} />`;

  const { position, ...form } = chosen;
  const replace = (panel) =>
    api.changeDashboard(dashboard.name, ({ panels }) => ({ panels: replacePanel(panels, old, panel, position) })).then(onSaved);
  async function save({ title, sql }) {
    await api.sql({ sql, read_only: true, max_rows: 1 });
    await replace({ ...old, ...form, title, sql });
  }

  const positions = dashboard.panels.map((_, place) => [place, `${place + 1}`]);
  return html`<${Dialog} title="Edit the panel" submit="Save" onSubmit=${save} onRemove=${() => replace(null)} onClose=${onClose}>
    <label>Title<input name="title" required defaultValue=${old.title} /></label>
    <label>Query<textarea name="sql" rows="7" required spellcheck=${false} defaultValue=${old.sql} /></label>
    <div class="fields">
      ${select("Show as", "chart", FORMS)} ${select("Width", "width", WIDTHS)} ${select("Position", "position", positions)}
    </div>
  <//>`;
}
