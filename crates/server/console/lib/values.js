// Values of result rows. A number that a double would alter is kept as the text that was sent.

export const KEEPS_NUMBERS_EXACT = typeof JSON.rawJSON === "function";

export function parseExact(json) {
  return JSON.parse(json, (_key, value, context) =>
    typeof value === "number" && context?.source && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));

export const toText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));

/** The nearest double, for charts, or null. */
export function toDouble(value) {
  const double = value == null ? NaN : Number(toText(value));
  return Number.isFinite(double) ? double : null;
}

/** Milliseconds since 1970. A time with no zone is read as UTC, which is also how it is drawn. */
export function toMillis(text) {
  const millis = Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  return Number.isNaN(millis) ? null : millis;
}

export const isNumeric = (column) =>
  /^((tiny|small|big|u)?int(eger|\d+)?|(float|double|decimal)\d*|real|numeric)\b/i.test(column.type);

export const isTemporal = (column) => /^(timestamp|date)/i.test(column.type);
