import { html } from "../vendor/preact.js";
import { ActionButton } from "../components/controls.js";
import { Figures, PageHeader, Tabs } from "../components/layout.js";
import { Loaded, Problems } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, bytes, count, KINDS } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { previewQuery } from "../lib/sql.js";
import { openInWorkbench } from "../lib/workbench-link.js";
import { Files, History, Schema, Snapshots, Tail } from "./table-tabs.js";

const REFRESH_MS = 5000;
const TABS = [
  { path: "schema", title: "Schema", Tab: Schema },
  { path: "files", title: "Files", Tab: Files },
  { path: "snapshots", title: "Snapshots", Tab: Snapshots },
  { path: "tail", title: "Live tail", Tab: Tail },
  { path: "history", title: "History of a key", Tab: History, only: "keyed" },
];

async function load(name) {
  const [table, status] = await Promise.all([api.table(name), api.status()]);
  const own = (list) => list.find((item) => item.name === name);
  return { table, status: own(status.tables), view: own(status.views), now: status.now_ms };
}

function Actions({ table: { name, kind }, onChange }) {
  const query = () => openInWorkbench(previewQuery(kind === "keyed" ? `${name}_live` : name));
  return html`
    <button onClick=${query}>Query</button>
    ${kind !== "foreign" && html`<${ActionButton} action=${() => api.compact(name)} onDone=${onChange}>Compact now<//>`}
    ${kind === "view" && html`<${ActionButton} action=${() => api.refresh(name)} onDone=${onChange}>Refresh now<//>`}
  `;
}

function Details({ table, status, view, now, tab }) {
  const tabs = TABS.filter(({ only }) => !only || only === table.kind);
  const shown = tabs.find(({ path }) => path === tab) ?? tabs[0];
  const figures = [
    { label: "Rows", value: count(table.rows) },
    table.unmerged_changes != null && { label: "Unmerged changes", value: count(table.unmerged_changes) },
    { label: "Files", value: count(table.files) },
    { label: "Size", value: bytes(table.bytes) },
    { label: "Last commit", value: ago(table.last_commit_ms, now) },
  ];
  const links = tabs.map((each) => ({ ...each, href: link("tables", table.name, each.path), current: each === shown }));
  return html`
    <${Figures} figures=${figures} />
    ${[status, view].map((item) => item && html`<${Problems} of=${item} />`)}
    <${Tabs} label="Parts of the table" tabs=${links} />
    <${shown.Tab} table=${table} view=${view} />
  `;
}

export function Table({ name, tab }) {
  const state = useLoad(() => load(name), [name], REFRESH_MS);
  const table = state.data?.table;
  const subtitle = html`<a href=${link("tables")}>Tables</a>${table && ` / ${KINDS[table.kind]}`}`;
  return html`
    <${PageHeader} title=${name} subtitle=${subtitle}>
      ${table && html`<${Actions} table=${table} onChange=${state.reload} />`}
    <//>
    <${Loaded} state=${state}>${(data) => html`<${Details} ...${data} tab=${tab} />`}<//>
  `;
}
