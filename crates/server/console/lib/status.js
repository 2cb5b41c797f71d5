// What the status of a lake lets a page say, and no more.
import { count, MISSING } from "./format.js";

/** A status that is `staleMs` old: its ages go on growing, and nothing is known to flow. */
export function aged(status, staleMs) {
  if (staleMs == null) return status;
  const pipelines = status.pipelines.map((pipeline) => ({ ...pipeline, health: "unknown", lag_records: null }));
  return { ...status, pipelines, now_ms: status.now_ms + staleMs };
}

/** Adds what only brokers can tell, from a slower reading, to a status that asked none. */
export function withLag(status, measured = []) {
  const byName = new Map(measured.map((pipeline) => [pipeline.name, pipeline]));
  const pipelines = status.pipelines.map((pipeline) => {
    const slow = byName.get(pipeline.name);
    if (!slow) return pipeline;
    const hasBacklog = slow.lag_records > 0 && ["stuck", "flowing"].includes(slow.health);
    const health = hasBacklog && ["idle", "flowing"].includes(pipeline.health) ? slow.health : pipeline.health;
    return { ...pipeline, health, lag_records: slow.lag_records, notes: slow.notes };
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

/** A view's failure to refresh counts as its table's. */
export function tablesWithErrors({ tables, views }) {
  const errors = new Map(views.map((view) => [view.name, view.last_error]));
  return tables.map((table) => ({ ...table, last_error: table.last_error ?? errors.get(table.name) }));
}

/** A message without the names and durations that differ between the victims of one cause. */
function causeOf(message, { name, source, table }) {
  // One outage fails runs and hides lags, each with the words of whichever broker was tried last.
  const outage = message.match(/cannot read from Kafka at \S+:/);
  if (outage) return outage[0];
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
