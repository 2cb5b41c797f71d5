import { html } from "../vendor/preact.js";
import { ActionButton } from "../components/controls.js";
import { Figures, PageHeader, Tabs } from "../components/layout.js";
import { Problems } from "../components/problems.js";
import { Loaded, Notice } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, bytes, count, KINDS } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { previewQuery } from "../lib/sql.js";
import { aged, assertionsOf, tablesOf } from "../lib/status.js";
import { openInWorkbench } from "../lib/workbench-link.js";
import { FailingRows, Files, History, Sample, Schema, Snapshots, Tail } from "./table-tabs.js";

const REFRESH_MS = 5000;
const TABS = [
  { path: "schema", title: "Schema", Tab: Schema },
  { path: "files", title: "Files", Tab: Files },
  { path: "snapshots", title: "Snapshots", Tab: Snapshots },
  { path: "tail", title: "Live tail", Tab: Tail, only: ["append", "changelog", "keyed"] },
  // These rows carry no time of arrival, so none is known to be the newest.
  { path: "tail", title: "Sample", Tab: Sample, only: ["view", "history", "static", "foreign"] },
  { path: "tail", title: "Failing rows", Tab: FailingRows, only: ["assertion"] },
  { path: "history", title: "History of a key", Tab: History, only: ["keyed"] },
];

function Actions({ table: { name, kind }, onChange }) {
  const query = () => openInWorkbench(previewQuery(kind === "keyed" ? `${name}_live` : name));
  return html`
    <button onClick=${query}>Query</button>
    ${kind !== "foreign" && html`<${ActionButton} action=${() => api.compact(name)} onDone=${onChange}>Compact now<//>`}
    ${kind === "view" && html`<${ActionButton} action=${() => api.refresh(name)} onDone=${onChange}>Refresh now<//>`}
  `;
}

function Details({ table, kind, status, tab }) {
  const [own, view] = [status?.tables, status?.views].map((list) => list?.find(({ name }) => name === table.name));
  const writers = status?.pipelines.flatMap(tablesOf).filter(({ name }) => name === table.name) ?? [];
  const history = status?.tables.find((other) => other.kind === "history" && other.name === `${table.name}_history`);
  const held = (status && assertionsOf(status).find(({ name }) => name === table.name)?.held) ?? [];
  const now = status?.now_ms ?? Date.now();
  const isKeyed = table.kind === "keyed";
  const tabs = TABS.filter(({ only }) => !only || only.includes(kind));
  const shown = tabs.find(({ path }) => path === tab) ?? tabs[0];
  const figures = [
    { label: isKeyed ? "Merged rows" : "Rows", value: count(table.rows) },
    table.unmerged_changes != null && { label: "Unmerged changes", value: count(table.unmerged_changes) },
    { label: "Files", value: count(table.files) },
    { label: "Size", value: bytes(table.bytes) },
    { label: isKeyed ? "Last merge" : "Last commit", value: ago(table.last_commit_ms, now) },
  ];
  const links = tabs.map((each) => ({ ...each, href: link("tables", table.name, each.path), current: each === shown }));
  return html`
    <${Figures} figures=${figures} />
    <${Problems} of=${[own, view, ...writers].filter(Boolean)} now=${now} />
    ${writers.some((writer) => writer.copying) &&
    html`<${Notice} tone="info">It is being copied from its database, and shows none of that copy until it is whole.<//>`}
    ${held.length > 0 && html`<${Notice} tone="warning"><p>It holds back ${held.join(", ")}.</p><//>`}
    <${Tabs} label="Parts of the table" tabs=${links} />
    <${shown.Tab} table=${table} view=${view} writers=${writers} history=${status && (history?.name ?? null)} />
  `;
}

export function Table({ name, tab }) {
  const state = useLoad(() => api.table(name), [name], REFRESH_MS);
  // This reads every table of the lake, so the page does not wait for it.
  const lake = useLoad(api.status, [], REFRESH_MS);
  const [table, status] = [state.data, lake.data && aged(lake.data, lake.staleMs)];
  const reload = () => [state, lake].forEach((each) => each.reload());
  const kind = status?.views.some((view) => view.assertion && view.name === table?.name) ? "assertion" : table?.kind;
  const subtitle = html`<a href=${link("tables")}>Tables</a>${table && ` / ${KINDS[kind]}`}`;
  return html`
    <${PageHeader} title=${name} subtitle=${subtitle}>
      ${table && html`<${Actions} table=${table} onChange=${reload} />`}
    <//>
    <${Loaded} state=${state}>${() => html`<${Details} table=${table} kind=${kind} status=${status} tab=${tab} />`}<//>
  `;
}
