// Counters move once a commit, so a rate is taken between moves, not between readings.

const WINDOW_MS = 60_000;

/** Turns successive statuses into records a second for each pipeline; null until that is known. */
export function createRateMeter() {
  const readings = new Map();

  function rate({ name, records, health, last_commit_ms: commitMs }, nowMs) {
    const recent = (readings.get(name) ?? []).filter(
      (reading) => nowMs - reading.seenMs <= WINDOW_MS && reading.records < records,
    );
    readings.set(name, [...recent, { records, commitMs: commitMs ?? nowMs, seenMs: nowMs }]);
    if (health !== "flowing") return 0;
    const [oldest] = recent;
    if (!oldest || !(commitMs > oldest.commitMs)) return null;
    return ((records - oldest.records) * 1000) / (commitMs - oldest.commitMs);
  }

  return (status) => new Map(status.pipelines.map((pipeline) => [pipeline.name, rate(pipeline, status.now_ms)]));
}
