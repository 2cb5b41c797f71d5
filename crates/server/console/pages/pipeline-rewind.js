import { html, useState } from "../vendor/preact.js";
import { Dialog, Select } from "../components/controls.js";
import { toast } from "../components/toasts.js";
import { api } from "../lib/api.js";
import { rewindStatement } from "../lib/sql.js";

const messageOf = ({ results }) => results[0].message;

function Question({ pipeline: { name, tables }, onPlan, onClose }) {
  const [table, setTable] = useState(null);
  async function preview({ time }, signal) {
    const sql = rewindStatement(name, table, time);
    onPlan({ sql, effect: messageOf(await api.sql({ sql, dry_run: true }, signal)) });
  }
  const options = [[null, "All tables"], ...tables.map((each) => [each.table, each.table])];
  return html`<${Dialog} title="Rewind ${name}" submit="Preview" onSubmit=${preview} onClose=${onClose}>
    <p>This takes back what was ingested since a time, and the next runs read it again. Apply the mended query first.</p>
    <label>Time, in UTC<input name="time" required placeholder="2026-01-31 14:00:00" autocomplete="off" /></label>
    ${tables.length > 1 && html`<${Select} label="Table" options=${options} value=${table} onChange=${setTable} />`}
  <//>`;
}

/** A button that asks for a time, shows a dry run, and then runs that very statement. */
export function Rewind({ pipeline, onDone }) {
  const [isAsking, setAsking] = useState(false);
  const [plan, setPlan] = useState(null);
  // Closing the dialog cannot take the statement back, so its outcome is still told.
  async function rewind(_fields, closed) {
    try {
      toast(messageOf(await api.sql({ sql: plan.sql })));
    } catch (error) {
      if (!closed.aborted) throw error;
      toast(error.message, "bad");
    }
    onDone();
  }
  return html`
    <button onClick=${() => setAsking(true)}>Rewind</button>
    ${isAsking && html`<${Question} pipeline=${pipeline} onPlan=${setPlan} onClose=${() => setAsking(false)} />`}
    ${!isAsking &&
    plan &&
    html`<${Dialog} title="Confirm the rewind" submit="Rewind" tone="danger" onSubmit=${rewind} onClose=${() => setPlan(null)}>
      <pre>${plan.sql}</pre>
      <p class="remark" tabindex="0">${plan.effect}</p>
    <//>`}
  `;
}
