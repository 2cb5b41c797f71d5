import { isNumber, toText } from "./values.js";

// Spreadsheets skip leading blanks, and some take the full-width signs for a formula too.
const LOOKS_LIKE_FORMULA = /^([\t\r\n]|\s*[=+\-@＝＋－＠])/;
export const BYTE_ORDER_MARK = "\uFEFF";

function field(value) {
  if (value == null) return "";
  const text = toText(value);
  if (isNumber(value)) return text;
  const inert = LOOKS_LIKE_FORMULA.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

/** RFC 4180, in which NULL is an empty field and text never runs as a formula. */
export function toCsv({ columns, rows }) {
  const names = columns.map((column) => column.name);
  const lines = [names, ...rows.map((row) => names.map((name) => row[name]))];
  return BYTE_ORDER_MARK + lines.map((line) => `${line.map(field).join(",")}\r\n`).join("");
}
