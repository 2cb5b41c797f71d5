import { html, useState } from "../vendor/preact.js";
import { Icon } from "../components/icon.js";
import { Card, PageHeader, Tabs } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { Visual } from "../components/visual.js";
import { api } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link, navigate } from "../lib/route.js";
import { DeleteDashboard, EditDashboard, EditPanel, NewDashboard, widthOf } from "./dashboard-dialogs.js";

const REFRESH_MS = 10_000;

async function runPanel(panel, signal) {
  const { results } = await api.read(panel, signal);
  const result = results.findLast(({ columns }) => columns?.length);
  if (!result) throw new Error("This panel's SQL is not a query. Edit the panel and give it a SELECT.");
  return result;
}

function Panel({ panel, refreshSeconds, onEdit }) {
  const state = useLoad((signal) => runPanel(panel, signal), [panel.sql, panel.catalog, panel.namespace], refreshSeconds * 1000);
  const edit = html`<button class="quiet" aria-label="Edit ${panel.title}" onClick=${onEdit}><${Icon} name="edit" /></button>`;
  const content = (result) => html`
    <${Visual} result=${result} spec=${panel} />
    ${result.truncated && html`<p class="muted hint">Only the first ${count(result.rows.length)} rows are shown.</p>`}
  `;
  return html`<div class="panel ${panel.chart === "number" ? "small" : ""}" style=${{ "--width": widthOf(panel) }}>
    <${Card} title=${panel.title} actions=${edit}><${Loaded} state=${state}>${content}<//><//>
  </div>`;
}

function Panels({ dashboard, open }) {
  if (dashboard.panels.length === 0) {
    const action = html`<button class="primary" onClick=${() => navigate("workbench")}>Open the workbench</button>`;
    return html`<${Empty} title="No panels yet" action=${action}>Run a query, choose its chart, and add it here.<//>`;
  }
  return html`<div class="panels">
    ${dashboard.panels.map(
      (panel, index) => html`<${Panel}
        key="${dashboard.name}/${index}"
        panel=${panel}
        refreshSeconds=${dashboard.refresh_seconds}
        onEdit=${() => open(EditPanel, { index })}
      />`,
    )}
  </div>`;
}

export function Dashboards({ parts: [named] }) {
  const state = useLoad(api.dashboards, [named], REFRESH_MS);
  const [dialog, setDialog] = useState(null);
  const dashboard = state.data?.find(({ name }) => !named || name === named);
  // A dialog keeps the dashboard that it opened with, whatever becomes of that meanwhile.
  const open = (Form, props) => setDialog({ Form, props: { ...props, dashboard } });
  function close() {
    setDialog(null);
    state.reload();
  }

  function page(all) {
    const tabs = all.map((each) => ({ ...each, href: link("dashboards", each.name), current: each === dashboard }));
    const missing = html`<${Empty} title=${named ? `No dashboard is named ${named}` : "No dashboards yet"}>
      A dashboard is a page of saved queries that refresh themselves. It is kept in the lake, so everyone sees the same.
    <//>`;
    return html`
      ${(tabs.length > 1 || (!dashboard && tabs.length > 0)) && html`<${Tabs} label="Dashboards" tabs=${tabs} />`}
      ${dashboard ? html`<${Panels} dashboard=${dashboard} open=${open} />` : missing}
    `;
  }

  const pace = dashboard?.refresh_seconds ? `Refreshes every ${dashboard.refresh_seconds} s` : "Does not refresh";
  return html`
    <${PageHeader} title=${dashboard?.title ?? "Dashboards"} subtitle=${dashboard && `${pace} · times in UTC`}>
      ${dashboard &&
      html`<button onClick=${() => open(EditDashboard)}>Settings</button>
        <button onClick=${() => open(DeleteDashboard)}>Delete</button>`}
      <button onClick=${() => open(NewDashboard)}>New dashboard</button>
    <//>
    <${Loaded} state=${state}>${page}<//>
    ${dialog &&
    html`<${dialog.Form} ...${dialog.props} onSaved=${state.reload} onClose=${close} />`}
  `;
}
