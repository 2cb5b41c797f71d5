// SQL that the console writes for the user, and places in the SQL that the user writes.

const RESERVED = new Set(
  `all and array as between by case cast create cross current_date current_time current_timestamp distinct else end
   except exists false for from full group having in inner intersect interval into is join lateral left like limit
   not null offset on or order outer right select set table then top true union user using values view when where
   window with`.split(/\s+/),
);

export const identifier = (name) =>
  /^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : `"${name.replaceAll('"', '""')}"`;

export function splitName(name) {
  const dot = name.indexOf(".");
  return [name.slice(0, dot), name.slice(dot + 1)];
}

export const tableName = (name) => name.split(".").map(identifier).join(".");

const literal = (text) => `'${text.replaceAll("'", "''")}'`;

export const previewQuery = (name) => `SELECT * FROM ${tableName(name)} LIMIT 100;`;

export const snapshotQuery = (name, id) => `SELECT * FROM ${tableName(name)} FOR VERSION AS OF ${id} LIMIT 100;`;

/** The values of `key` go in as text, which the engine casts without rounding. */
export function versionsQuery(history, key) {
  const conditions = Object.entries(key).map(([column, value]) => `${identifier(column)} = ${literal(value)}`);
  return `SELECT * FROM ${tableName(history)} WHERE ${conditions.join(" AND ")} ORDER BY _valid_from DESC`;
}

/** With no `table`, it takes all of the pipeline's. */
export const rewindStatement = (pipeline, table, time) =>
  `ALTER PIPELINE ${identifier(pipeline)} REWIND ${table ? `TABLE ${tableName(table)} ` : ""}TO TIMESTAMP ${literal(time)}`;

/** The span of the word at a line and column. Those count from 1, in code points. */
export function wordAt(text, line, column) {
  const lines = text.split("\n");
  const lineStart = lines.slice(0, line - 1).reduce((total, { length }) => total + length + 1, 0);
  const indent = [...(lines[line - 1] ?? "")].slice(0, (column ?? 1) - 1).join("").length;
  const from = Math.min(lineStart + indent, text.length);
  const [word] = text.slice(from).match(/^('[^'\n]*'|"[^"\n]*"|[\p{L}\p{N}_.]+|.?)/u);
  return { from, to: from + word.length };
}

/** The span to underline for an error. One at a query's first word concerns all of the query, and has none. */
export function culprit(text, { line, column, message }) {
  if (!line) return null;
  const span = wordAt(text, line, column);
  const isWhole = /^(select|with|values|explain)$/i.test(text.slice(span.from, span.to)) && !/found:? (?!EOF)/.test(message);
  return isWhole ? null : span;
}
