import { html, useState } from "../vendor/preact.js";
import { Chart } from "../components/chart.js";
import { Card, List } from "../components/layout.js";
import { Rows } from "../components/rows.js";
import { Empty, Loaded } from "../components/states.js";
import { api } from "../lib/api.js";
import { bytes, count, instant } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { snapshotQuery, versionsQuery } from "../lib/sql.js";
import { openInWorkbench } from "../lib/workbench-link.js";

const TAIL_MS = 2000;

const NoCommits = ({ table }) =>
  table.unmerged_changes
    ? html`<${Empty} title="Not merged yet">Its changes are in its changelog, and ${table.name}_live already shows them.<//>`
    : html`<${Empty} title="No commits yet">This fills in once the first rows are written to the table.<//>`;

/** `history` names the table of a keyed table's versions. It is null if none is kept, and undefined until that is known. */
export function Schema({ table, view, writers, history }) {
  const role = ({ name, nullable }) =>
    table.key.includes(name) ? html`<span class="badge info">Key</span>` : !nullable && "NOT NULL";
  const columns = [
    { title: "Column", cell: (column) => html`<bdi>${column.name}</bdi>` },
    { title: "Type", cell: (column) => html`<code>${column.type}</code>` },
    { title: "Constraint", cell: role },
  ];
  const facts = [
    ["Location", table.location],
    ["Partitioned by", table.partitioned_by.join(", ") || "nothing"],
    ...writers.map(({ pipeline, source }) => ["Written by", html`<a href=${link("overview", pipeline)}>${pipeline}</a>, from ${source}`]),
    history && ["History", html`Each version is kept in <a href=${link("tables", history)}>${history}</a>`],
    history === null && table.kind === "keyed" && ["History", "None is kept. The option history = 'true' keeps one."],
    view?.assertion && ["On failure", view.assertion === "hold" ? "An alarm, and the views that read its tables are held back" : "An alarm"],
    view && ["Schedule", view.schedule ?? "none"],
    view && ["Query", view.query],
  ];
  return html`<div class="halves">
    <${Card} title="Columns"><${List} label="Columns" columns=${columns} items=${table.columns} /><//>
    <${Card} title="Definition">
      <dl class="facts padded">
        ${facts.filter(Boolean).map(([term, text]) => html`<dt>${term}</dt><dd><pre>${text}</pre></dd>`)}
      </dl>
    <//>
  </div>`;
}

function bucketName({ up_to_bytes: limit }, index, buckets) {
  return limit == null ? `> ${bytes(buckets[index - 1]?.up_to_bytes ?? 0)}` : `≤ ${bytes(limit)}`;
}

export function Files({ table }) {
  const { snapshots, file_sizes: buckets } = table;
  if (snapshots.length === 0) return html`<${NoCommits} table=${table} />`;
  const chart = (title, kind, axis, points, unit) =>
    html`<${Card} title=${title}>
      <${Chart} chart=${kind} label=${title} unit=${unit} plot=${{ axis, series: [{ label: title, points }] }} />
    <//>`;
  const overTime = (title, valueOf, unit) =>
    chart(title, "area", "time", snapshots.map((snapshot) => ({ x: snapshot.at_ms, y: valueOf(snapshot) })), unit);
  const sizes = buckets.map((bucket, index) => ({ x: bucketName(bucket, index, buckets), y: bucket.files }));
  return html`<div class="halves">
    ${overTime("Mean file size", (s) => (s.total_files ? s.total_bytes / s.total_files : null), bytes)}
    ${overTime("Number of files", (s) => s.total_files)}
    ${overTime("Size of the table", (s) => s.total_bytes, bytes)}
    ${chart("Files by size, now", "bar", "category", sizes)}
  </div>`;
}

export function Snapshots({ table }) {
  const { snapshots } = table;
  if (snapshots.length === 0) return html`<${NoCommits} table=${table} />`;
  const figure = (title, field, format) => ({ title, class: "number", cell: (snapshot) => format(snapshot[field]) });
  const query = ({ id }) => html`<button aria-label="Query snapshot ${id}" onClick=${() => openInWorkbench(snapshotQuery(table.name, id))}>Query</button>`;
  const columns = [
    { title: "Time (UTC)", cell: (snapshot) => instant(snapshot.at_ms) },
    { title: "Operation", cell: (snapshot) => html`<span class="badge calm">${snapshot.operation}</span>` },
    figure("Rows added", "added_rows", count),
    figure("Size added", "added_bytes", bytes),
    figure("Rows", "total_rows", count),
    figure("Files", "total_files", count),
    figure("Size", "total_bytes", bytes),
    { title: "Snapshot", cell: (snapshot) => html`<code>${snapshot.id}</code>` },
    { title: html`<span class="unseen">Action</span>`, class: "number pinned", cell: query },
  ];
  return html`<div class="card rows">
    <${List} label="Snapshots" columns=${columns} items=${snapshots.toReversed()} keyOf=${(snapshot) => snapshot.id} />
  </div>`;
}

export function Tail({ table }) {
  const [paused, setPaused] = useState(false);
  const state = useLoad(() => api.tail(table.name), [table.name], paused ? 0 : TAIL_MS);
  const toggle = html`<button onClick=${() => setPaused(!paused)}>${paused ? "Resume" : "Pause"}</button>`;
  return html`<${Card} title=${table.kind === "keyed" ? "Newest changes" : "Newest rows"} actions=${toggle}>
    <${Loaded} state=${state}>${(result) => html`<${Rows} result=${result} />`}<//>
  <//>`;
}

export function Sample({ table, title = "Some rows, in no order" }) {
  const state = useLoad(() => api.tail(table.name), [table.name, table.last_commit_ms]);
  return html`<${Card} title=${title}>
    <${Loaded} state=${state}>${(result) => html`<${Rows} result=${result} />`}<//>
  <//>`;
}

export const FailingRows = ({ table }) => html`<${Sample} table=${table} title="Some of the rows that it fails for" />`;

function KeyVersions({ history, wanted }) {
  const state = useLoad((signal) => api.read({ sql: versionsQuery(history, wanted) }, signal), [history, wanted]);
  const versions = ({ results: [result] }) =>
    html`<${Rows} result=${result} />
      ${result.truncated && html`<p class="muted hint">These are the newest ${count(result.rows.length)} versions. The history has more.</p>`}`;
  return html`<${Card} title="Versions, as of the last merge"><${Loaded} state=${state}>${versions}<//><//>`;
}

function KeyChanges({ name, wanted }) {
  const state = useLoad(() => api.history(name, wanted), [name, wanted]);
  const changes = (result) =>
    result.rows.length
      ? html`<${Rows} result=${result} />
          ${result.truncated && html`<p class="muted hint">These are the newest ${count(result.rows.length)} changes. The changelog has more.</p>`}`
      : html`<p class="muted hint">The changelog has no change of this key. It keeps merged changes for a limited time.</p>`;
  return html`<${Loaded} state=${state}>${changes}<//>`;
}

export function History({ table, history }) {
  const [wanted, setWanted] = useState(null);
  function submit(event) {
    event.preventDefault();
    const values = new FormData(event.target).getAll("key");
    setWanted(Object.fromEntries(table.key.map((column, index) => [column, values[index]])));
  }
  return html`<section class="card">
    <form class="toolbar" onSubmit=${submit}>
      ${table.key.map((column) => html`<label>${column}<input name="key" required /></label>`)}
      <button class="primary">Show changes</button>
    </form>
    ${wanted
      ? html`<${KeyChanges} name=${table.name} wanted=${wanted} />`
      : html`<p class="muted hint">Enter a key to see its changes, newest first.</p>`}
  </section>
  ${wanted && history && html`<${KeyVersions} history=${history} wanted=${wanted} />`}`;
}
