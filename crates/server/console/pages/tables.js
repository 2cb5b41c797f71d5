import { html } from "../vendor/preact.js";
import { FirstSteps } from "../components/first-steps.js";
import { HealthBadge } from "../components/health.js";
import { List, PageHeader } from "../components/layout.js";
import { Loaded } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, bytes, count, KINDS } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { Table } from "./table.js";

const REFRESH_MS = 5000;

function listing({ tables, now_ms: now }) {
  if (tables.length === 0) return html`<${FirstSteps} title="No tables yet" />`;
  const name = (table) => html`<a href=${link("tables", table.name)}>${table.name}</a>
    ${table.last_error && html` <${HealthBadge} pipeline=${{ health: "failing" }} />`}`;
  const columns = [
    { title: "Table", cell: name },
    { title: "Kind", cell: (table) => KINDS[table.kind] },
    { title: "Rows", class: "number", cell: (table) => count(table.rows) },
    { title: "Unmerged", class: "number", cell: (table) => count(table.unmerged_changes) },
    { title: "Files", class: "number", cell: (table) => count(table.files) },
    { title: "Size", class: "number", cell: (table) => bytes(table.bytes) },
    { title: "Last commit", class: "number", cell: (table) => ago(table.last_commit_ms, now) },
  ];
  return html`<div class="card">
    <${List} label="Tables" columns=${columns} items=${tables} keyOf=${(table) => table.name} />
  </div>`;
}

function AllTables() {
  const status = useLoad(api.status, [], REFRESH_MS);
  return html`<${PageHeader} title="Tables" /><${Loaded} state=${status}>${listing}<//>`;
}

export const Tables = ({ parts: [name, tab] }) =>
  name ? html`<${Table} key=${name} name=${name} tab=${tab} />` : html`<${AllTables} />`;
