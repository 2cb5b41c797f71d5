// What the status of a lake lets a page say, and no more.
import { count, MISSING } from "./format.js";

function withTableLags(pipeline, measured) {
  const lags = new Map(measured.map((table) => [table.source, table.lag_records]));
  return { ...pipeline, tables: pipeline.tables.map((table) => ({ ...table, lag_records: lags.get(table.source) })) };
}

/** A status that is `staleMs` old: its ages go on growing, and nothing is known to flow. */
export function aged(status, staleMs) {
  if (staleMs == null) return status;
  const pipelines = status.pipelines.map((pipeline) => ({ ...withTableLags(pipeline, []), health: "unknown", lag_records: null }));
  return { ...status, pipelines, now_ms: status.now_ms + staleMs, isStale: true };
}

/** Adds what only brokers and databases can tell, from a slower reading, to a status that asked none. */
export function withLag(status, measured = []) {
  const byName = new Map(measured.map((pipeline) => [pipeline.name, pipeline]));
  const pipelines = status.pipelines.map((pipeline) => {
    const slow = byName.get(pipeline.name);
    if (!slow) return pipeline;
    const hasBacklog = slow.lag_records > 0 && ["stuck", "flowing"].includes(slow.health);
    const health = hasBacklog && ["idle", "flowing"].includes(pipeline.health) ? slow.health : pipeline.health;
    const { lag_records, slot_held_bytes, last_error: error } = slow;
    // A stopped pipeline has no run to find that its slot is lost.
    const isFound = slow.state === "stopped" && error && error.message !== pipeline.last_error?.message;
    const notes = isFound ? [...slow.notes, error.message] : slow.notes;
    return { ...withTableLags(pipeline, slow.tables), health, lag_records, slot_held_bytes, notes };
  });
  return { ...status, pipelines };
}

/** The sum of the values that are known, or null if none is. */
export const total = (values) => values.reduce((sum, value) => (value == null ? sum : sum + value), null);

export function totalLag(pipelines) {
  const lags = pipelines.map((pipeline) => pipeline.lag_records);
  const known = total(lags);
  if (!lags.includes(null)) return known == null ? MISSING : count(known);
  return known ? `at least ${count(known)}` : "unknown";
}

/** A status does not name the connector, but only a database has a slot or a copy. */
export const readsDatabase = ({ notes, tables }) => notes.some((note) => note.startsWith("its slot ")) || tables.some((table) => table.copying);

/** Those that a pipeline writes. No run will clear the errors of a stopped one, so they are left out. */
export const tablesOf = ({ name, state, tables }) =>
  tables.map((table) => ({ ...table, name: table.table, pipeline: name, last_error: state === "stopped" ? null : table.last_error }));

/** A failure to write a table, or to refresh its view, counts as the table's. */
export function tablesWithErrors({ pipelines, tables, views }) {
  const makers = Map.groupBy([...views, ...pipelines.flatMap(tablesOf)], (maker) => maker.name);
  return tables.map((table) => {
    const own = makers.get(table.name) ?? [];
    return {
      ...table,
      kind: own.some((maker) => maker.assertion) ? "assertion" : table.kind,
      copying: own.some((maker) => maker.copying),
      last_error: table.last_error ?? own.find((maker) => maker.last_error)?.last_error,
    };
  });
}

/** Each with its `verdict`, the `rows` that it fails for, and the views that it has `held` back. */
export function assertionsOf({ tables, views, isStale }) {
  return views.filter((view) => view.assertion).map((view) => {
    const { name, last_error: error, last_refresh_ms: refreshMs } = view;
    const isViolated = error?.message.startsWith(`assertion ${name} fails `);
    const verdict = error ? (isViolated ? "violated" : "broken") : refreshMs == null ? "unchecked" : "passing";
    const reasons = [`held back: assertion ${name} fails `, `held back: cannot refresh ${name}: `];
    const held = views.filter((other) => error && reasons.some((reason) => other.last_error?.message.includes(reason)));
    return {
      ...view,
      verdict: isStale ? "unknown" : verdict,
      rows: isViolated ? tables.find((table) => table.name === name)?.rows : null,
      held: held.map((other) => other.name),
      checkedMs: error?.at_ms ?? refreshMs,
    };
  });
}

/** A message without the names and durations that differ between the victims of one cause. */
function causeOf(message, { name, source, table }) {
  // One outage fails runs and hides lags, each with the words of whichever broker was tried last.
  const outage = message.match(/cannot read from Kafka at \S+:/);
  if (outage) return outage[0];
  // The views that an assertion holds back repeat its words.
  const violation = message.match(/assertion .+? fails for /);
  if (violation) return violation[0];
  const own = new Set([name, source, table]);
  const anonymous = message.replace(/[\w-]+(\.[\w-]+)*/g, (word) => (own.has(word) ? "…" : word));
  return anonymous.replace(/^[\w-]+(\.[\w-]+)+: /, "").replace(/\d+(\.\d+)? ?m?s\b/g, "");
}

/** The errors and then the notes of pipelines, tables and views, with one entry for each cause. */
export function causes(items) {
  const found = new Map();
  function add(item, tone, message, atMs) {
    const key = causeOf(message, item);
    if (!found.has(key)) found.set(key, { key, tone, message, atMs, names: new Set() });
    found.get(key).names.add(item.name);
  }
  // No run will clear the error of a stopped pipeline, so it is history.
  for (const item of items.filter(({ last_error: error, state }) => error && state !== "stopped")) {
    add(item, "bad", item.last_error.message, item.last_error.at_ms);
  }
  for (const item of items) item.notes?.forEach((note) => add(item, "info", note));
  return [...found.values()].map((cause) => ({ ...cause, names: [...cause.names] }));
}
