import { html, useState } from "../vendor/preact.js";
import { ActionButton } from "../components/controls.js";
import { Badge, HealthBadge } from "../components/health.js";
import { Card, Figures, List, PageHeader } from "../components/layout.js";
import { DeadLetterCount, StartOrStop } from "../components/pipeline-controls.js";
import { Problems } from "../components/problems.js";
import { createListChoices, SearchableList } from "../components/searchable-list.js";
import { Empty, Loaded } from "../components/states.js";
import { api } from "../lib/api.js";
import { ago, bytes, count, counted, instant } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { aged, readsDatabase, tablesOf, withLag } from "../lib/status.js";
import { Rewind } from "./pipeline-rewind.js";

const REFRESH_MS = 2000;
const LAG_REFRESH_MS = 5000;
const PAGE_TABLES = 25;
const FILTERS = [
  ["Failing", (table) => table.last_error],
  ["Being copied", (table) => table.copying],
  ["Behind", (table) => table.lag_records > 0],
];
const choicesByPipeline = new Map();

function choicesOf({ name }) {
  if (!choicesByPipeline.has(name)) choicesByPipeline.set(name, createListChoices());
  return choicesByPipeline.get(name);
}

function summary(pipeline, now) {
  const copied = pipeline.tables.filter((table) => !table.copying).length;
  const ofDatabase = [
    { label: "Tables copied", value: `${count(copied)} of ${count(pipeline.tables.length)}` },
    { label: "Log kept for its slot", value: bytes(pipeline.slot_held_bytes) },
  ];
  return [
    { label: "Records", value: count(pipeline.records) },
    ...(readsDatabase(pipeline) ? ofDatabase : [{ label: "Lag in records", value: count(pipeline.lag_records) }]),
    { label: "Last commit", value: ago(pipeline.last_commit_ms, now) },
    { label: "Dead letters", value: html`<${DeadLetterCount} pipeline=${pipeline} />` },
  ];
}

function WrittenTables({ pipeline, status }) {
  // A table that has failed from the start does not exist.
  const stored = new Set(status.tables.map((table) => table.name));
  const name = (table) => html`<a href=${stored.has(table.name) ? link("tables", table.name) : null}>${table.name}</a>
    ${table.copying && html` <${Badge} of="copying" />`}${table.last_error && html` <${Badge} of="failing" />`}
    ${table.last_error && html`<p class="bad text remark">${table.last_error.message}</p>`}`;
  const figure = (title, field, show) => ({ title, class: "number", sortBy: (it) => it[field], cell: (it) => show(it[field]) });
  const columns = [
    { title: "Table", sortBy: (table) => table.name, cell: name },
    { title: "From", sortBy: (table) => table.source, cell: (table) => table.source },
    figure("Records", "records", count),
    !readsDatabase(pipeline) && figure("Lag", "lag_records", count),
    figure("Last commit", "last_commit_ms", (ms) => ago(ms, status.now_ms)),
    figure("Dead letters", "dead_letters", count),
  ];
  return html`<${Card} title="Tables">
    <${SearchableList} label="Tables" columns=${columns.filter(Boolean)} items=${tablesOf(pipeline)} filters=${FILTERS} choices=${choicesOf(pipeline)} pageSize=${PAGE_TABLES} />
  <//>`;
}

function DifferingKeys({ table: { key, keys, differing, is_cut_short: isCutShort } }) {
  if (differing === 0) return "None";
  return html`<details>
    <summary class="bad text">${isCutShort && "At least "}${counted(differing, "key")}</summary>
    <pre class="remark">${keys.map((values) => `(${key.join(", ")}) = (${values.join(", ")})`).join("\n")}</pre>
    ${keys.length < differing && html`<p class="muted">These are the first ${count(keys.length)}.</p>`}
  </details>`;
}

function Verification({ pipeline, verified: { tables, atMs } }) {
  const columns = [
    { title: "Table", cell: (table) => table.table },
    { title: "Differences", cell: (table) => html`<${DifferingKeys} table=${table} />` },
    { title: "Rows in the database", class: "number", cell: (table) => count(table.rows) },
    { title: "Changing too fast to compare", class: "number", cell: (table) => count(table.changing) },
  ];
  const differing = tables.filter((table) => table.differing > 0).length;
  const verdict = differing
    ? html`<span class="bad text">Tables that differ: ${count(differing)} of ${count(tables.length)}.</span>${" "}
        <code>frazil verify ${pipeline} --repair</code> reads those rows again.`
    : `No difference was found in ${counted(tables.length, "table")}.`;
  return html`<${Card} title="Comparison with the database" class="rows" actions=${html`<span class="muted">${instant(atMs)} UTC</span>`}>
    <p class="hint" role="status">${verdict}</p>
    <${List} label="Compared tables" columns=${columns} items=${tables.toSorted((a, b) => b.differing - a.differing)} keyOf=${(table) => table.table} />
  <//>`;
}

export function Pipeline({ name }) {
  const state = useLoad(api.status, [], REFRESH_MS);
  // Brokers and databases are asked apart, so that one that is down holds up only its own figures.
  const lags = useLoad(api.pipelinesWithLag, [], LAG_REFRESH_MS);
  const [verified, setVerified] = useState(null);
  const status = state.data && aged(withLag(state.data, lags.staleMs == null ? lags.data : []), state.staleMs);
  const pipeline = status?.pipelines.find((each) => each.name === name);
  const reload = () => [state, lags].forEach((each) => each.reload());

  async function verify() {
    setVerified(null);
    setVerified({ tables: await api.verify(name), atMs: Date.now() });
  }

  function page() {
    if (!pipeline) return html`<${Empty} title="There is no such pipeline">It may have been dropped or renamed.<//>`;
    return html`
      <${Figures} figures=${summary(pipeline, status.now_ms)} />
      <${Problems} of=${[pipeline]} now=${status.now_ms} />
      ${verified && html`<${Verification} pipeline=${name} verified=${verified} />`}
      <${WrittenTables} pipeline=${pipeline} status=${status} />
    `;
  }

  // Only the slower reading tells a database from a topic.
  const known = lags.data?.find((each) => each.name === name);
  const subtitle = html`<a href=${link("overview")}>Overview</a>
    ${pipeline && html` / Pipeline from ${pipeline.source} <${HealthBadge} pipeline=${pipeline} />`}`;
  return html`
    <${PageHeader} title=${name} subtitle=${subtitle}>
      ${known && readsDatabase(known) && html`<${ActionButton} action=${verify}>Verify<//>`}
      ${known && !readsDatabase(known) && html`<${Rewind} pipeline=${known} onDone=${reload} />`}
      ${pipeline && html`<${StartOrStop} pipeline=${pipeline} onDone=${reload} />`}
    <//>
    <${Loaded} state=${state}>${page}<//>
  `;
}
