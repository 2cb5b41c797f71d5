// Decides what a chart of a result shows.
import { isNumeric, isTemporal, toDouble, toMillis, toText } from "./values.js";

export const MAX_SERIES = 10;
const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TIME_STEPS = [1, 2, 5, 10, 15, 30]
  .flatMap((step) => [step * 1000, step * MINUTE])
  .concat([1, 2, 3, 6, 12].map((hours) => hours * 60 * MINUTE))
  .sort((a, b) => a - b);

/** Fills in what `chosen` leaves open, or names wrongly: the kind, and x, y and series columns. */
export function completeSpec(columns, chosen = {}) {
  const named = (name) => columns.find((column) => column.name === name);
  const labels = columns.filter((column) => !isNumeric(column));
  const x = named(chosen.x) ?? labels.find(isTemporal) ?? labels[0] ?? columns[0];
  const isGuessed = !named(chosen.x) && labels.length === 2;
  const series = named(chosen.series) ?? (isGuessed ? labels.find((column) => column !== x) : null);
  const numbers = columns.filter((column) => isNumeric(column) && (column !== x || columns.length === 1));
  const y = (chosen.y ?? []).filter(named);
  return {
    chart: chosen.chart ?? (isTemporal(x) ? "line" : "bar"),
    x: x.name,
    y: y.length ? y : numbers.slice(0, series ? 1 : MAX_SERIES).map((column) => column.name),
    series: series?.name ?? null,
  };
}

function axisOf(column, chart) {
  if (isTemporal(column)) return { axis: "time", position: toMillis };
  if (isNumeric(column) && chart !== "bar") return { axis: "number", position: toDouble };
  return { axis: "category", position: toText };
}

/** Series of points. `omitted` counts the series past the limit, and `repeats` rows that share an x. */
export function toPlot({ columns, rows }, spec) {
  const { axis, position } = axisOf(
    columns.find((column) => column.name === spec.x),
    spec.chart,
  );
  const groups = new Map();
  for (const row of rows) {
    const x = position(row[spec.x]);
    if (x == null) continue;
    for (const name of spec.y) {
      const group = spec.series ? toText(row[spec.series]) : null;
      const label = group == null ? name : spec.y.length > 1 ? `${group} ${name}` : group;
      if (!groups.has(label)) groups.set(label, []);
      groups.get(label).push({ x, y: toDouble(row[name]) });
    }
  }
  // Sorted labels keep their colours from one refresh to the next.
  const labels = spec.series ? [...groups.keys()].sort() : [...groups.keys()];
  const series = labels.slice(0, MAX_SERIES).map((label) => ({
    label,
    points: axis === "category" ? groups.get(label) : groups.get(label).sort((a, b) => a.x - b.x),
  }));
  const repeats = series.some(({ points }) => new Set(points.map((point) => point.x)).size < points.length);
  return { axis, series, repeats, omitted: labels.length - series.length };
}

/** At most `limit` round instants between two, and how to label them. */
export function timeTicks(fromMs, toMs, limit) {
  const least = (toMs - fromMs) / Math.max(1, limit - 1);
  const step = TIME_STEPS.find((candidate) => candidate >= least) ?? Math.ceil(least / DAY) * DAY;
  const values = [];
  for (let at = Math.ceil(fromMs / step) * step; at <= toMs; at += step) values.push(at);
  const [start, end] = step >= DAY ? [0, 10] : toMs - fromMs > DAY ? [5, 16] : [11, step < MINUTE ? 19 : 16];
  return values.map((value) => ({ value, label: new Date(value).toISOString().slice(start, end).replace("T", " ") }));
}
