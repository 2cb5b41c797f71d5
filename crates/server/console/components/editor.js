// The SQL editor: CodeMirror with Frazil's keywords and the lake's names.
import * as cm from "../vendor/codemirror.js";
import { culprit, identifier, splitName, tableName, wordAt } from "../lib/sql.js";

const DIALECT = cm.SQLDialect.define({
  keywords: `all alter and as asc between by case cast catalog connection create cross desc describe distinct drop else
    end except exists explain false filter for from full group having if in inner insert intersect interval into is
    join key left like limit materialized metadata not null of offset on or order outer over partition partitioned
    pipeline pipelines primary refresh replace reset right select show source start stop streaming system_time table
    tables then true union use using values view views watermark when where with`.replace(/\s+/g, " "),
  types: "array bigint boolean bytes date decimal double float int map numeric row string text time timestamp timestamptz uuid",
  builtin: "avg coalesce count date_bin date_trunc hop max min now round sum tumble",
  identifierQuotes: '"`',
});

const completion = (name, type, detail) => ({ label: name, apply: identifier(name), type, detail });

/** Namespaces hold tables, which hold columns. CodeMirror follows dots and aliases through them. */
function schemaOf(tables) {
  const schema = Object.create(null);
  const escaped = (name) => name.replaceAll(".", "\\.");
  for (const { name, columns } of tables) {
    const [namespace, table] = splitName(name);
    schema[namespace] ??= { self: completion(namespace, "namespace"), children: Object.create(null) };
    schema[namespace].children[escaped(table)] = {
      self: completion(table, "type"),
      children: columns.map((column) => completion(column.name, "property", column.type)),
    };
  }
  return schema;
}

/** Offers whole table names, and the bare columns of the tables that the script mentions. */
function bareNames(tables) {
  return (context) => {
    const word = context.matchBefore(/[\w.]*/);
    const inText = context.tokenBefore(["String", "LineComment", "BlockComment", "QuotedIdentifier"]);
    if (inText || word.text.includes(".") || (!word.text && !context.explicit)) return null;
    const script = context.state.doc.toString();
    const columns = tables.filter(({ name }) => script.includes(splitName(name)[1])).flatMap((table) => table.columns);
    const options = [
      ...columns.map((column) => ({ ...completion(column.name, "property", column.type), boost: 2 })),
      ...tables.map(({ name }) => ({ label: name, apply: tableName(name), type: "type" })),
    ];
    return { from: word.from, options, validFor: /^\w*$/ };
  };
}

const language = (tables) => [
  cm.sql({ dialect: DIALECT, schema: schemaOf(tables), upperCaseKeywords: true }),
  DIALECT.language.data.of({ autocomplete: bareNames(tables) }),
];

export class Editor {
  #view;
  #language = new cm.Compartment();

  /** Tab accepts a completion and otherwise leaves the editor, so the keyboard is never trapped. */
  constructor(parent, { text, onChange, onRun }) {
    const run = (view) => {
      cm.closeCompletion(view);
      onRun();
      return true;
    };
    this.#view = new cm.EditorView({
      parent,
      doc: text,
      extensions: [
        cm.keymap.of([{ key: "Mod-Enter", run }, { key: "Tab", run: cm.acceptCompletion }]),
        // Enter always begins a line, whatever is on offer.
        cm.keymap.of(cm.completionKeymap.filter(({ key }) => key !== "Enter")),
        cm.keymap.of([...cm.defaultKeymap, ...cm.historyKeymap]),
        [cm.lineNumbers(), cm.history(), cm.bracketMatching()],
        cm.autocompletion({ icons: false, defaultKeymap: false, interactionDelay: 0 }),
        cm.syntaxHighlighting(cm.classHighlighter),
        cm.placeholder("A query, or a script of statements separated by semicolons"),
        cm.EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        cm.EditorView.updateListener.of((update) => update.docChanged && onChange(update.state.doc.toString())),
        this.#language.of(language([])),
      ],
    });
  }

  setTables(tables) {
    this.#view.dispatch({ effects: this.#language.reconfigure(language(tables)) });
  }

  /** The selection or, without one, everything. Blanks stand for what precedes it, so lines keep their numbers. */
  script() {
    const { doc, selection } = this.#view.state;
    const { from, to, empty } = selection.main;
    return empty ? doc.toString() : doc.sliceString(0, from).replace(/[^\n]/gu, " ") + doc.sliceString(from, to);
  }

  insert(text) {
    this.#view.dispatch(this.#view.state.replaceSelection(text), { scrollIntoView: true });
    this.focus();
  }

  /** Adds text below the user's own and selects it, so that it alone runs. */
  append(text) {
    const end = this.#view.state.doc.length;
    const insert = end ? `\n\n${text}` : text;
    const selection = end ? { anchor: end + 2, head: end + insert.length } : { anchor: 0 };
    this.#view.dispatch({ changes: { from: end, insert }, selection, scrollIntoView: true });
    this.focus();
  }

  /** Underlines the place of an error, or clears the underline. */
  mark(error) {
    const { state } = this.#view;
    const places = [error && culprit(state.doc.toString(), error)].filter(Boolean);
    const diagnostics = places.map((place) => ({ ...place, severity: "error", message: error.message }));
    const effects = places.map((place) => cm.EditorView.scrollIntoView(place.from));
    this.#view.dispatch(cm.setDiagnostics(state, diagnostics), { effects });
  }

  goTo({ line, column }) {
    const { from } = wordAt(this.#view.state.doc.toString(), line, column);
    this.#view.dispatch({ selection: { anchor: from }, scrollIntoView: true });
    this.focus();
  }

  focus() {
    this.#view.focus();
  }

  destroy() {
    this.#view.destroy();
  }
}
