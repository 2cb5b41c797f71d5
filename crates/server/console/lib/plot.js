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
    y: y.length ? y : numbers.filter((column) => column !== series).map((column) => column.name),
    series: series?.name ?? null,
  };
}

function axisOf(column, chart) {
  if (isTemporal(column)) return { axis: "time", position: toMillis };
  if (isNumeric(column) && chart !== "bar") return { axis: "number", position: toDouble };
  return { axis: "category", position: toText };
}

/**
 * Series of points, and their `places` on the x axis in the order of the rows. `omitted` names the series past
 * the limit, `unplaced` counts the rows with no x, and `repeats` tells of rows that share one.
 */
export function toPlot({ columns, rows }, spec) {
  const { axis, position } = axisOf(
    columns.find((column) => column.name === spec.x),
    spec.chart,
  );
  const groups = new Map();
  const places = rows.map((row) => position(row[spec.x])).filter((x) => x != null);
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
  const [omitted, unplaced] = [labels.slice(MAX_SERIES), rows.length - places.length];
  return { axis, series, places: [...new Set(places)], repeats, omitted, unplaced };
}

/** Ticks whose labels have as many parts as it takes to tell each instant exactly. */
function labelled(values) {
  const texts = values.map((value) => new Date(value).toISOString().replace("T", " "));
  const zero = "0000-01-01 00:00:00.000Z";
  const end = [7, 10, 16, 19].find((length) => texts.every((text) => text.endsWith(zero.slice(length)))) ?? 23;
  const shared = [11, 5].find((length) => texts.every((text) => text.startsWith(texts[0].slice(0, length))));
  return values.map((value, index) => ({ value, label: texts[index].slice(end > 10 ? (shared ?? 0) : 0, end) }));
}

function monthStarts(fromMs, toMs, leastMonths) {
  const step = [1, 2, 3, 6].find((months) => months >= leastMonths) ?? Math.ceil(leastMonths / 12) * 12;
  const starts = [];
  const at = new Date(Math.floor(fromMs / DAY) * DAY);
  at.setUTCMonth(0, 1);
  while (at <= toMs) {
    if (at >= fromMs) starts.push(at.getTime());
    at.setUTCMonth(at.getUTCMonth() + step);
  }
  return starts;
}

/** At most `limit` round instants between two, and how to label them. */
export function timeTicks(fromMs, toMs, limit) {
  const least = (toMs - fromMs) / Math.max(1, limit - 1);
  if (least > 14 * DAY) return labelled(monthStarts(fromMs, toMs, least / (30 * DAY)));
  const step = TIME_STEPS.find((candidate) => candidate >= least) ?? Math.ceil(least / DAY) * DAY;
  const values = [];
  for (let at = Math.ceil(fromMs / step) * step; at <= toMs; at += step) values.push(at);
  return labelled(values);
}

/** At most `limit` of the bars' own instants, since a label under a bar is read as that bar's. */
export function barTicks(times, limit) {
  const least = (times.at(-1) - times[0]) / limit;
  let last = -Infinity;
  return labelled(times).filter(({ value }) => {
    const hasRoom = value - last > least;
    if (hasRoom) last = value;
    return hasRoom;
  });
}
