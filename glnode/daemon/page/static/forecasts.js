// The series list, and the details of the selected series. The URL fragment stores the selection.

import { ApiError, baseUrl, fetchJson } from "./api.js";
import { Chart } from "./chart.js";
import { createBadge, createHtml, createTile, getElement, updateChildren } from "./dom.js";
import { formatDateTime, formatDuration, formatNumber, formatTime } from "./format.js";

const MAX_LISTED = 100;
const MAX_POINTS = 400;
const RANGES_SECONDS = [300, 3600, 21600, 172800, 604800, 2419200];
const MAX_CACHE_AGE_MS = 30e3; // how long a new model may go unnoticed while the data is unchanged
const METHOD_BADGES = {
  learned: ["learned model", "accent", "The model that this node trains with its neighbours"],
  seasonal_naive: ["seasonal fallback", "warn", "Repeats the last season while that beats the model"],
  naive: ["last-value fallback", "warn", "Repeats the last value while that beats the model"],
};

const chart = new Chart(getElement("chart"));
let node = null; // the latest responses: state, series, replicas and events
let sortedSeries = [];
let selectedRange = null;
let defaultName = null;
let cache = { key: null };

function getSelectedSeries() {
  const requestedName = new URLSearchParams(location.hash.slice(1)).get("series");
  const findSeries = (name) => sortedSeries.find((series) => series.name === name);
  return findSeries(requestedName) ?? findSeries(defaultName);
}

function convertToRate(value, { rule }) {
  return value == null ? null : value / (rule === "sum" ? node.state.step_seconds : 1);
}

function renderList() {
  const query = getElement("search").value.trim().toLowerCase();
  const hasStale = sortedSeries.some((series) => series.stale);
  const isStaleOnly = hasStale && getElement("only-stale").checked;
  getElement("stale-filter").hidden = !hasStale;
  const matches = sortedSeries
    .filter((series) => series.name.toLowerCase().includes(query) && (series.stale || !isStaleOnly))
    .slice(0, MAX_LISTED);
  const selected = getSelectedSeries();
  const createItem = (series) => {
    const href = `#${new URLSearchParams({ series: series.name })}`;
    const rate = createHtml(
      "span",
      { class: "muted" },
      `${formatNumber(convertToRate(series.last_value, series))}/s`,
    );
    const link = createHtml(
      "a",
      { href, title: series.name, "aria-current": series === selected },
      createHtml("bdi", {}, series.name),
      series.stale ? createBadge("stale", "warn") : rate,
    );
    return createHtml("li", {}, link);
  };
  updateChildren("series", matches.map(createItem));
  const summary = `${matches.length} of ${formatNumber(sortedSeries.length)}, busiest first`;
  updateChildren("matches", matches.length ? summary : "No series matches");
}

function createPeakTile(points) {
  const start = new Date(node.state.data_time);
  start.setHours(24, 0, 0, 0);
  const end = new Date(start);
  end.setHours(24);
  const tomorrow = points.filter(({ time }) => time >= start && time < end);
  if (!tomorrow.length || tomorrow.at(-1).time + 1000 * node.state.step_seconds < end)
    return createTile("Tomorrow's peak", "–", "beyond this forecast");
  const peak = tomorrow.reduce((best, point) => (point.mean > best.mean ? point : best));
  const limit = peak.q90 == null ? "" : `, up to ${formatNumber(peak.q90)}`;
  return createTile("Tomorrow's peak", `${formatNumber(peak.mean)}/s`, `at ${formatTime(peak.time)}${limit}`);
}

function createReplicasTile(name) {
  const count = node.replicas.replicas.find(({ series }) => series === name);
  if (!count) {
    const cause = Object.hasOwn(node.replicas.unavailable, name) ? node.replicas.unavailable[name] : "";
    return createTile("Replicas", "–", cause.includes("policy.capacity") ? "set policy.capacity" : cause);
  }
  const reason = count.reason.replace(/^\d+, /, "");
  return createTile("Replicas", formatNumber(count.replicas), reason, count.stale ? "warn" : "accent");
}

function renderTiles(series, points) {
  const [next] = points;
  const band = next?.q10 == null ? "" : `, likely ${formatNumber(next.q10)} to ${formatNumber(next.q90)}`;
  const load = `${formatNumber(convertToRate(series.last_value, series))}/s`;
  updateChildren(
    "series-tiles",
    next && [
      createTile("Load", load, formatDateTime(Date.parse(series.last))),
      createTile(
        `Next ${formatDuration(node.state.step_seconds)}`,
        `${formatNumber(next.mean)}/s`,
        formatTime(next.time) + band,
      ),
      createPeakTile(points),
      createReplicasTile(series.name),
    ],
  );
}

// Average `points` in groups of `size`, to match the timeline's buckets.
function averageBuckets(points, size) {
  return Array.from({ length: Math.ceil(points.length / size) }, (_, index) => {
    const bucket = points.slice(index * size, (index + 1) * size);
    const averageKey = (key) =>
      bucket[0][key] == null ? null : bucket.reduce((sum, point) => sum + point[key], 0) / bucket.length;
    return { time: bucket[0].time, mean: averageKey("mean"), q10: averageKey("q10"), q90: averageKey("q90") };
  });
}

async function fetchDetails(series, range) {
  const name = encodeURIComponent(series.name);
  try {
    const [timeline, forecast] = await Promise.all([
      fetchJson(`v1/timeline/${name}?range=${range}&points=${MAX_POINTS}`),
      fetchJson(`v1/forecast/${name}?horizon=${node.state.max_horizon}`),
    ]);
    const points = forecast.points.map(({ timestamp, mean, q10, q90 }) => ({
      time: Date.parse(timestamp),
      mean: convertToRate(mean, series),
      q10: convertToRate(q10, series),
      q90: convertToRate(q90, series),
    }));
    return { timeline, forecast, points };
  } catch (error) {
    if (error instanceof ApiError) return { error, points: [] };
    throw error;
  }
}

// Shell-style patterns, as the node matches them.
function matchesPattern(name, pattern) {
  const source = pattern.replace(/\[!?[^\]]+\]|./gs, (token) => {
    if (token.length > 1) return token.replace("[!", "[^").replaceAll("\\", "\\\\");
    return { "*": ".*", "?": "." }[token] ?? token.replace(/\W/, "\\$&");
  });
  try {
    return name === pattern || new RegExp(`^${source.replace(/(\.\*)+/g, ".*")}$`, "s").test(name);
  } catch {
    return false; // an invalid range such as [z-a] matches nothing
  }
}

function renderChart(name, range, { timeline, points, error }) {
  if (error) return chart.showMessage(error.message);
  const { step_seconds: stepSeconds, horizon } = node.state;
  const future = points.slice(0, Math.max(horizon, Math.round(range / 3 / stepSeconds)));
  chart.setData({
    name,
    // A step may close between the two requests.
    past: timeline.points
      .map((point) => ({ ...point, time: Date.parse(point.timestamp) }))
      .filter((point) => point.time < points[0].time),
    future: averageBuckets(
      future,
      Math.max(timeline.bucket_seconds / stepSeconds, Math.ceil(future.length / MAX_POINTS)),
    ),
    intervals: node.events
      .filter((event) => event.start && matchesPattern(name, event.series))
      .map(({ kind, start, end }) => ({ kind, start: Date.parse(start), end: Date.parse(end) })),
    bucketSeconds: timeline.bucket_seconds,
    futureSeconds: future.length * stepSeconds,
  });
}

async function renderDetails() {
  const series = getSelectedSeries();
  if (!series) return;
  const stepSeconds = node.state.step_seconds;
  const ranges = RANGES_SECONDS.filter((range) => range >= Math.min(48 * stepSeconds, RANGES_SECONDS.at(-1)));
  const defaultRange =
    ranges.findLast((range) => range <= Math.min(MAX_POINTS * stepSeconds, 172800)) ?? ranges[0];
  const range = ranges.includes(selectedRange) ? selectedRange : defaultRange;

  // Two days of forecast and hundreds of past ones are costly, so they are fetched only after a change.
  const key = JSON.stringify([series, range, node.events]);
  if (key !== cache.key || Date.now() > cache.expiresMs)
    cache = { key, expiresMs: Date.now() + MAX_CACHE_AGE_MS, details: fetchDetails(series, range) };
  const entry = cache;
  const details = await entry.details.catch((error) => {
    entry.key = null;
    throw error;
  });
  if (entry !== cache) return;

  const { forecast, points } = details;
  updateChildren("selected", createHtml("bdi", {}, series.name));
  updateChildren(
    "ranges",
    ranges.map((value) =>
      createHtml("button", { value, "aria-pressed": value === range }, formatDuration(value)),
    ),
  );
  updateChildren(
    "method",
    forecast && createBadge(...(METHOD_BADGES[forecast.method] ?? [forecast.method])),
    forecast?.stale && createBadge("stale", "bad", "This series has no recent data"),
  );
  getElement("band-legend").hidden = points[0]?.q10 == null;
  renderTiles(series, points);
  renderChart(series.name, range, details);
}

function renderWelcome({ data_time, step_seconds }) {
  const lastStep = (Math.floor(Date.parse(data_time) / 1000 / step_seconds) - 1) * step_seconds;
  const timestamp = new Date(1000 * lastStep).toISOString().replace(".000", "");
  const body = JSON.stringify({
    observations: [{ series: "checkout", timestamp, value: 12 * step_seconds }],
  });
  updateChildren("ingest-command", `glnode ingest requests.csv --url ${baseUrl.slice(0, -1)}`);
  updateChildren("post-command", `curl ${baseUrl}v1/observations --json '${body}'`);
}

export async function renderForecasts(responses) {
  node = responses;
  // The order changes only with the set of series, so that rows do not move under the pointer.
  const ranks = new Map(sortedSeries.map((series, index) => [series.name, index]));
  const isSameSet = node.series.length === ranks.size && node.series.every(({ name }) => ranks.has(name));
  const getLoad = (series) => (series.stale ? -1 : (convertToRate(series.last_value, series) ?? -1));
  sortedSeries = node.series.toSorted((a, b) =>
    isSameSet ? ranks.get(a.name) - ranks.get(b.name) : getLoad(b) - getLoad(a),
  );
  if (!sortedSeries.some(({ name }) => name === defaultName)) defaultName = sortedSeries[0]?.name;

  renderWelcome(node.state);
  getElement("welcome").hidden = sortedSeries.length > 0;
  getElement("forecasts").hidden = sortedSeries.length === 0;
  getElement("picker").hidden = sortedSeries.length === 1;
  renderList();
  await renderDetails();
}

// The next poll reports a connection error.
const refreshDetails = () => renderDetails().catch(() => {});

getElement("picker").addEventListener("input", renderList);
getElement("ranges").addEventListener("click", ({ target }) => {
  if (!target.value) return;
  selectedRange = Number(target.value);
  refreshDetails();
});
addEventListener("hashchange", () => {
  renderList();
  refreshDetails();
});
