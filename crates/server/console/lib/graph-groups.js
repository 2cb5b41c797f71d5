// A pipeline that mirrors a database writes many tables, which the flow graph draws as one node.

const MOST_DRAWN_SINGLY = 6;

/** Adds a node of kind "group" after each such pipeline. Its tables follow it if its id is in `opened`. */
export function groupTables({ nodes, edges }, opened) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const [groups, groupOf] = [[], new Map()];
  for (const pipeline of nodes.filter((node) => node.kind === "pipeline")) {
    const members = edges.filter(({ from, to }) => from === pipeline.id && !groupOf.has(to)).map(({ to }) => to);
    if (members.length <= MOST_DRAWN_SINGLY) continue;
    const id = `group:${pipeline.name}`;
    const tables = members.map((member) => byId.get(member).name);
    const group = { id, kind: "group", writer: pipeline.id, tables, isOpen: opened.includes(id) };
    groups.push(group);
    members.forEach((member) => groupOf.set(member, group));
  }

  const drawnAs = (id) => (groupOf.get(id)?.isOpen === false ? groupOf.get(id).id : id);
  const rerouted = edges.map(({ from, to }) => ({
    from: groupOf.get(to)?.writer === from ? groupOf.get(to).id : drawnAs(from),
    to: drawnAs(to),
  }));
  const all = [...groups.map(({ id, writer }) => ({ from: writer, to: id })), ...rerouted];
  const distinct = new Map(all.filter(({ from, to }) => from !== to).map((edge) => [JSON.stringify(edge), edge]));
  return { nodes: [...nodes.filter(({ id }) => drawnAs(id) === id), ...groups], edges: [...distinct.values()] };
}
