/** An empty dashboard, with a name made from its title that none of `existing` has. */
export function newDashboard(title, existing) {
  const stem = (title.toLowerCase().match(/[a-z0-9]+/g)?.join("-") ?? "dashboard").slice(0, 48);
  const taken = new Set(existing.map((dashboard) => dashboard.name));
  let name = stem;
  for (let number = 2; taken.has(name); number += 1) name = `${stem}-${number}`;
  return { name, title, refresh_seconds: 10, panels: [] };
}

/** The panels with `old` replaced by `panel` at `position`, or removed if `panel` is null. */
export function replacePanel(panels, old, panel, position) {
  const index = panels.findIndex((stored) => JSON.stringify(stored) === JSON.stringify(old));
  if (index < 0) throw new Error("This panel was changed somewhere else. Cancel, then edit it again.");
  const others = panels.toSpliced(index, 1);
  return panel ? others.toSpliced(position, 0, panel) : others;
}

/** The fields that `edited` changes in `seen`. It throws if someone else has changed one of them in `stored`. */
export function ownChanges(seen, edited, stored) {
  const changes = Object.entries(edited).filter(([field, value]) => value !== seen[field]);
  const clash = changes.find(([field, value]) => ![seen[field], value].includes(stored[field]));
  if (clash) throw new Error(`Someone else has just changed this to ${stored[clash[0]]}. Cancel, then edit it again.`);
  return Object.fromEntries(changes);
}
