// The graph from topics to views. Nodes are links in reading order; edges are drawn behind them.
import { html } from "../vendor/preact.js";
import { ago, compact, count, counted, KINDS, perSecond } from "../lib/format.js";
import { groupTables } from "../lib/graph-groups.js";
import { layOut } from "../lib/graph-layout.js";
import { useStore } from "../lib/hooks.js";
import { link } from "../lib/route.js";
import { splitName } from "../lib/sql.js";
import { readsDatabase, tablesWithErrors } from "../lib/status.js";
import { createStore } from "../lib/store.js";
import { Badge, healthOf } from "./health.js";

// Across, units are hundredths of a column. Down, they are pixels.
const COLUMN = 100;
const NODE_WIDTH = 86;
const ROW = 88;
const NODE_HEIGHT = 74;
const LEAST_COLUMN_PIXELS = 195;

const openedGroups = createStore([]);
const FAILING = html`<${Badge} of="failing" />`;
const COPYING = html`<${Badge} of="copying" />`;

function describeGroup({ id, tables, isOpen }, status) {
  const members = status.tables.filter((table) => tables.includes(table.name));
  const failing = members.filter((table) => table.last_error).length;
  const others = openedGroups.get().filter((opened) => opened !== id);
  return {
    kind: html`Database ${failing > 0 ? FAILING : members.some((table) => table.copying) && COPYING}`,
    detail: `${failing ? `${count(failing)} failing · ` : ""}${isOpen ? "Hide" : "Show"} them`,
    tone: failing > 0 && "bad",
    toggle: () => openedGroups.set(isOpen ? others : [...others, id]),
  };
}

/** A keyed table has its newest changes, and at first all of them, in its changelog. */
function contentOf(table, updatedMs, now) {
  const unmerged = table.unmerged_changes > 0 && `${compact(table.unmerged_changes)} unmerged`;
  if (updatedMs == null) return unmerged || "No rows yet";
  return `${compact(table.rows)} ${table.rows === 1 ? "row" : "rows"} · ${unmerged || ago(updatedMs, now)}`;
}

function describePipeline(pipeline, rate, now) {
  const lag = pipeline.lag_records == null ? "" : ` · lag ${compact(pipeline.lag_records)}`;
  return {
    kind: html`Pipeline <${Badge} of=${pipeline.health} />`,
    detail: `${rate ? perSecond(rate) : ago(pipeline.last_commit_ms, now)}${lag}`,
    tone: healthOf(pipeline).tone,
    flowing: pipeline.health === "flowing",
    href: link("overview", pipeline.name),
  };
}

function describe(node, status, rates) {
  const find = (list) => list.find((item) => item.name === node.name);
  if (node.kind === "group") return describeGroup(node, status);
  if (node.kind === "topic") {
    const isDatabase = status.pipelines.some((pipeline) => pipeline.source === node.name && readsDatabase(pipeline));
    return { kind: isDatabase ? "PostgreSQL" : "Topic" };
  }
  if (node.kind === "pipeline") {
    const pipeline = find(status.pipelines);
    return pipeline ? describePipeline(pipeline, rates.get(node.name), status.now_ms) : { kind: "Pipeline" };
  }
  const [table, view] = [find(status.tables), find(status.views)];
  const failed = Boolean(table?.last_error ?? view?.last_error);
  if (!table) return { kind: node.kind === "view" ? "View" : "Table", tone: failed && "bad" };
  const updatedMs = view?.last_refresh_ms ?? table.last_commit_ms;
  return {
    kind: html`${KINDS[table.kind]} ${failed ? FAILING : table.copying && COPYING}`,
    detail: contentOf(table, updatedMs, status.now_ms),
    tone: failed && "bad",
    href: link("tables", node.name),
  };
}

/** Where room is short the namespace gives way, since it tells the least. */
function nameOf({ kind, name, tables }) {
  if (kind === "group") return html`<strong>${counted(tables.length, "table")}</strong>`;
  if (kind === "topic" || kind === "pipeline") return html`<strong>${name}</strong>`;
  const [namespace, table] = splitName(name);
  return html`<span>${namespace}.</span><strong>${table}</strong>`;
}

function curve({ from, to }) {
  const [start, end] = [from.column * COLUMN + NODE_WIDTH, to.column * COLUMN];
  const [y1, y2] = [from, to].map((node) => node.row * ROW + NODE_HEIGHT / 2);
  const [bend, middle] = [end - (COLUMN - NODE_WIDTH), end - (COLUMN - NODE_WIDTH) / 2];
  return `M${start} ${y1}H${bend}C${middle} ${y1} ${middle} ${y2} ${end} ${y2}`;
}

export function FlowGraph({ graph, status, rates }) {
  const { nodes, edges, columns, rows } = layOut(groupTables(graph, useStore(openedGroups)));
  const width = (columns - 1) * COLUMN + NODE_WIDTH;
  const height = (rows - 1) * ROW + NODE_HEIGHT;
  const share = (units) => `${(units / width) * 100}%`;
  const known = { ...status, tables: tablesWithErrors(status) };
  const facts = new Map(nodes.map((node) => [node, describe(node, known, rates)]));
  const isFlowing = (edge) => facts.get(edge.from).flowing || facts.get(edge.to).flowing;

  function Node(node) {
    const { kind, detail, tone, href, toggle } = facts.get(node);
    const box = {
      left: share(node.column * COLUMN),
      width: share(NODE_WIDTH),
      top: `${node.row * ROW}px`,
      height: `${NODE_HEIGHT}px`,
    };
    const action = toggle ? { onClick: toggle, "aria-expanded": node.isOpen } : { href };
    return html`<${toggle ? "button" : "a"} key=${node.id} class="node ${node.kind} ${tone || ""}" style=${box} ...${action}>
      <span class="kind">${kind}</span>
      <span class="name" title=${node.name}>${nameOf(node)}</span>
      <span class="detail">${detail}</span>
    <//>`;
  }

  return html`<div class="scroller padded" tabindex="0" role="group" aria-label="Flow from topics to views">
    <div class="graph" style=${{ height: `${height}px`, minWidth: `${columns * LEAST_COLUMN_PIXELS}px` }}>
      <svg viewBox="0 0 ${width} ${height}" preserveAspectRatio="none" aria-hidden="true">
        ${edges.map((edge) => html`<path d=${curve(edge)} class=${isFlowing(edge) ? "flowing" : ""} />`)}
      </svg>
      ${nodes.map(Node)}
    </div>
  </div>`;
}
