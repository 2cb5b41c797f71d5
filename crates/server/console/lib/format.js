// Figures and times for people. Times are in UTC everywhere, as they are in query results.

export const MISSING = "–";
const UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
const PERIODS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

const inEnglish = (options) => (value) => (value == null ? MISSING : value.toLocaleString("en", options));

export const count = inEnglish({ maximumFractionDigits: 2 });
export const compact = inEnglish({ notation: "compact", maximumSignificantDigits: 3 });
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const perSecond = (value) => (value == null ? MISSING : `${compact(value)}/s`);

/** A measured value, with six digits or two decimals, whichever says more. Rounding is marked. */
export function measure(value) {
  if (value == null) return MISSING;
  const digits = { maximumSignificantDigits: 6, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
  const notation = value !== 0 && Math.abs(value) < 1e-6 ? { notation: "scientific" } : {};
  const text = value.toLocaleString("en", { ...digits, ...notation });
  // A double's last digits are noise, as in 0.1 + 0.2.
  return Number(text.replaceAll(",", "")) === Number(value.toPrecision(15)) ? text : `≈ ${text}`;
}

export function bytes(value) {
  if (value == null) return MISSING;
  const rounded = Number(value.toPrecision(3));
  const unit = Math.min(UNITS.length - 1, Math.floor(Math.log10(Math.max(1, rounded)) / 3));
  return `${Number((rounded / 1000 ** unit).toPrecision(3))} ${UNITS[unit]}`;
}

export function ago(thenMs, nowMs) {
  if (thenMs == null) return "never";
  const seconds = (nowMs - thenMs) / 1000;
  const period = PERIODS.find(([length]) => seconds >= length);
  return period ? `${Math.floor(seconds / period[0])} ${period[1]} ago` : "just now";
}

export const instant = (ms) => (ms == null ? MISSING : new Date(ms).toISOString().slice(0, 19).replace("T", " "));

export const KINDS = {
  append: "Append table",
  changelog: "Changelog",
  keyed: "Keyed table",
  history: "History",
  view: "Materialized view",
  assertion: "Assertion",
  static: "Static table",
  foreign: "Written elsewhere",
  live: "Live view",
  plain_view: "View",
};
