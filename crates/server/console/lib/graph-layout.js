// Places the nodes of the flow graph on a grid, so that each flow reads along one row.

function neighbours(nodes, edges, own, other) {
  const lists = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) lists.get(edge[own]).push(edge[other]);
  return lists;
}

/** Each node stands right of all its inputs and of its kind's first column. A cycle is cut. */
function assignColumns(nodes, inputs, firstColumn) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const columns = new Map();
  function column(id) {
    if (!columns.has(id)) {
      columns.set(id, 0);
      columns.set(id, Math.max(firstColumn(byId.get(id)), ...inputs.get(id).map((input) => column(input) + 1)));
    }
    return columns.get(id);
  }
  nodes.forEach((node) => column(node.id));
  return columns;
}

function assignRows(nodes, columns, outputs) {
  const rows = new Map();
  const nextFree = [];
  function place(id, wanted) {
    if (rows.has(id)) return;
    const row = Math.max(wanted, nextFree[columns.get(id)] ?? 0);
    rows.set(id, row);
    nextFree[columns.get(id)] = row + 1;
    outputs.get(id).forEach((output) => place(output, row));
  }
  for (const { id } of nodes.toSorted((a, b) => columns.get(a.id) - columns.get(b.id))) {
    place(id, Math.max(0, ...nextFree.filter(Boolean)));
  }
  return rows;
}

export function layOut(graph) {
  const ids = new Set(graph.nodes.map((node) => node.id));
  const edges = graph.edges.filter((edge) => ids.has(edge.from) && ids.has(edge.to));
  const inputs = neighbours(graph.nodes, edges, "to", "from");

  // Views start right of every table, so that the edges of a join pass behind no table.
  const depths = assignColumns(graph.nodes, inputs, () => 0);
  const afterTables = Math.max(0, ...graph.nodes.map((node) => (node.kind === "table" ? depths.get(node.id) + 1 : 0)));
  const columns = assignColumns(graph.nodes, inputs, (node) => (node.kind === "view" ? afterTables : 0));
  const rows = assignRows(graph.nodes, columns, neighbours(graph.nodes, edges, "from", "to"));

  const placed = new Map(
    graph.nodes.map((node) => [node.id, { ...node, column: columns.get(node.id), row: rows.get(node.id) }]),
  );
  return {
    nodes: [...placed.values()].sort((a, b) => a.row - b.row || a.column - b.column),
    edges: edges.map((edge) => ({ from: placed.get(edge.from), to: placed.get(edge.to) })),
    columns: Math.max(0, ...columns.values()) + 1,
    rows: Math.max(0, ...rows.values()) + 1,
  };
}
