import { html } from "../vendor/preact.js";
import { FirstSteps } from "../components/first-steps.js";
import { Badge } from "../components/health.js";
import { PageHeader } from "../components/layout.js";
import { createListChoices, SearchableList } from "../components/searchable-list.js";
import { Loaded } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, bytes, count, KINDS } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { aged, tablesWithErrors } from "../lib/status.js";
import { Table } from "./table.js";

const REFRESH_MS = 5000;
const choices = createListChoices();
const FILTERS = [
  ["Failing", (table) => table.last_error],
  ...["keyed", "append", "changelog", "history", "view", "assertion", "static", "foreign"].map((kind) => [KINDS[kind], (table) => table.kind === kind]),
];

function listing(status) {
  const tables = tablesWithErrors(status);
  if (tables.length === 0) return html`<${FirstSteps} title="No tables yet" />`;
  const name = (table) => html`<a href=${link("tables", table.name)}>${table.name}</a>
    ${table.copying && html` <${Badge} of="copying" />`}${table.last_error && html` <${Badge} of="failing" />`}`;
  const figure = (title, field, show) => ({ title, class: "number", sortBy: (it) => it[field], cell: (it) => show(it[field]) });
  const columns = [
    { title: "Table", sortBy: (table) => table.name, cell: name },
    { title: "Kind", sortBy: (table) => KINDS[table.kind], cell: (table) => KINDS[table.kind] },
    figure("Rows", "rows", count),
    figure("Unmerged", "unmerged_changes", count),
    figure("Files", "files", count),
    figure("Size", "bytes", bytes),
    figure("Last commit", "last_commit_ms", (ms) => ago(ms, status.now_ms)),
  ];
  return html`<div class="card">
    <${SearchableList} label="Tables" columns=${columns} items=${tables} filters=${FILTERS} choices=${choices} />
  </div>`;
}

function AllTables() {
  const status = useLoad(api.status, [], REFRESH_MS);
  return html`<${PageHeader} title="Tables" /><${Loaded} state=${status}>${(data) => listing(aged(data, status.staleMs))}<//>`;
}

export const Tables = ({ parts: [name, tab] }) =>
  name ? html`<${Table} key=${name} name=${name} tab=${tab} />` : html`<${AllTables} />`;
