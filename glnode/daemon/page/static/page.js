// Poll the node, and render its summary, its neighbours and its training state.

import { ApiError, fetchJson } from "./api.js";
import { createSparkline } from "./chart.js";
import {
  createBadge,
  createBar,
  createCaption,
  createEmptyState,
  createHtml,
  createTable,
  createTile,
  getElement,
  updateChildren,
} from "./dom.js";
import { renderEvents } from "./events.js";
import { renderForecasts } from "./forecasts.js";
import {
  formatBytes,
  formatCount,
  formatDateTimeZone,
  formatDuration,
  formatNumber,
  formatTime,
} from "./format.js";
import { createSavingsTile, renderSavings } from "./savings.js";

const POLL_INTERVAL_MS = 2000;
const SERIES_PER_POLL = 400; // responses that list more series are fetched less often
const MAX_LOSS_COUNT = 200;
const STATE_BADGES = {
  ACTIVE: ["active", "good", "Receiving models from its neighbours"],
  TRAINING: ["training", "good", "Updating its model"],
  STOPPED: ["stopped training", "", "Its stopping rule has ended training. It still serves forecasts"],
  FAILED: ["failed", "bad", "It neither trains nor gossips"],
};
const SHAPING_BADGES = {
  netem: ["links shaped by netem", "accent", "The kernel delays this node's links"],
  emulated: ["links emulated", "accent", "The node's transport delays its links"],
  none: ["links not shaped", "", "No delay or loss is added"],
};

const lossesByUpdate = new Map(); // since the page was opened
let listings = { series: [] }; // the responses that grow with the series count
let pollsSinceListing = Infinity;
let lastResponseMs = null;

function renderHeader(state) {
  document.title = `${state.id} · glnode`;
  updateChildren("node", state.id);
  const details = [
    `glnode ${state.version}`,
    `${state.profile} profile`,
    `steps of ${formatDuration(state.step_seconds)}`,
    `up ${formatDuration(Math.round(state.uptime_seconds))}`,
  ];
  updateChildren("about", details.join(" · "));
  updateChildren(
    "badges",
    createBadge(...SHAPING_BADGES[state.link_shaping]),
    createBadge(...STATE_BADGES[state.state]),
  );
  updateChildren("clock", `Data time ${formatDateTimeZone(Date.parse(state.data_time))}`);
  updateChildren(
    "problems",
    state.errors.map(({ source, message }) =>
      createHtml("p", { class: "notice warn" }, createHtml("b", {}, `${source}: `), message),
    ),
  );
}

function createErrorTile({ error, naive_error: naiveError }) {
  const title = "Forecast error";
  if (error == null) return createTile(title, "–", "not scored yet");
  if (!naiveError) return createTile(title, formatNumber(error), "the load is constant");
  const percent = Math.round(100 * (error / naiveError - 1));
  if (percent === 0) return createTile(title, "Level", "with the naive forecast");
  const value = `${formatNumber(Math.abs(percent))}% ${percent < 0 ? "lower" : "higher"}`;
  return createTile(title, value, "than the naive forecast", percent < 0 ? "good" : "warn");
}

function createReplicasTile({ replicas }) {
  if (!replicas.length) return createTile("Replicas now", "–", "no series has a count");
  const sumKey = (key) => replicas.reduce((sum, count) => sum + count[key], 0);
  const caption = `for ${formatNumber(sumKey("load"))} requests/s`;
  return createTile("Replicas now", formatNumber(sumKey("replicas")), caption);
}

function renderTiles(state, neighbours, { series, replicas, savings }) {
  const staleCount = series.filter(({ stale }) => stale).length;
  const learnedCount = series.filter(({ method }) => method === "learned").length;
  const aliveCount = neighbours.filter(({ alive }) => alive).length;
  const downCount = neighbours.length - aliveCount;
  let seriesCaption = series.length
    ? `${formatNumber(learnedCount)} on the learned model`
    : "waiting for data";
  if (staleCount) seriesCaption = `${formatNumber(staleCount)} stale`;
  let peersCaption = aliveCount ? "no peer is down" : "learning alone";
  if (downCount) peersCaption = `${formatCount(downCount, "peer")} down`;
  updateChildren(
    "tiles",
    createSavingsTile(savings),
    createReplicasTile(replicas),
    createErrorTile(state),
    createTile("Series", formatNumber(series.length), seriesCaption, staleCount ? "warn" : ""),
    createTile("Live neighbours", formatNumber(aliveCount), peersCaption, downCount ? "warn" : ""),
  );
}

function createNoPeersMessage(state) {
  const createCode = (text) => createHtml("code", {}, text);
  if (!state.peering)
    return createEmptyState(
      "This node runs alone",
      "To join a fleet, set ",
      createCode("peers.keys"),
      " to the fleet's key.",
    );
  const reasons = Object.keys(state.counters.refused).join(", ");
  return createEmptyState(
    "No neighbour found yet",
    "mDNS finds peers on this network. For other sites, set ",
    createCode("peers.seeds"),
    ".",
    reasons && ` The node has rejected peers (${reasons}); its log has the cause.`,
  );
}

function renderPeers(state, peers, neighbours) {
  const otherCount = peers.length - neighbours.length;
  updateChildren("peers-note", otherCount > 0 && `knows ${formatCount(otherCount, "more peer")}`);
  if (!neighbours.length) return updateChildren("peers", createNoPeersMessage(state));
  const maxRttMs = Math.max(...neighbours.map((peer) => (peer.alive && peer.rtt_ms) || 0));
  const createCells = (peer) => {
    const hasRtt = peer.alive && peer.rtt_ms != null;
    return [
      peer.id,
      peer.address,
      peer.alive ? createBadge("alive", "good") : createBadge("down", "bad"),
      [
        hasRtt && createBar(peer.rtt_ms / maxRttMs, "accent"),
        createHtml("span", { class: "time" }, hasRtt ? `${peer.rtt_ms.toFixed(1)} ms` : "–"),
      ],
    ];
  };
  const sorted = neighbours.toSorted((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
  updateChildren("peers", createTable(["Peer", "Address", "Health", "Round trip"], sorted.map(createCells)));
}

function renderErrors({ error, naive_error: naiveError }) {
  if (error == null)
    return updateChildren(
      "errors",
      createCaption("Each forecast is scored when its step closes. None has been yet."),
    );
  const createRow = (name, value, tone) => [
    createHtml("span", {}, name),
    createBar(value / Math.max(error, naiveError), tone),
    createHtml("b", {}, formatNumber(value)),
  ];
  updateChildren(
    "errors",
    createRow("Error one step ahead", error, "accent"),
    createRow("Repeating the last value", naiveError),
  );
}

function renderLosses({ updates, validation_loss: loss }) {
  if (updates < Math.max(...lossesByUpdate.keys())) lossesByUpdate.clear(); // the node has a new model
  if (loss != null) lossesByUpdate.set(updates, loss);
  if (lossesByUpdate.size > MAX_LOSS_COUNT) lossesByUpdate.delete(lossesByUpdate.keys().next().value);
  const range = lossesByUpdate.size > 1 ? `updates ${lossesByUpdate.keys().next().value} to ${updates}` : "";
  const caption = [`Validation loss ${formatNumber(loss)}`, range].map((text) =>
    createHtml("span", {}, text),
  );
  updateChildren(
    "progress",
    lossesByUpdate.size > 0 && createHtml("p", { class: "heading muted" }, caption),
    lossesByUpdate.size > 1 && createSparkline([...lossesByUpdate.values()]),
  );
}

function renderLearning(state) {
  const note = [`model age ${formatNumber(state.model_age)}`, state.quiet && " · no new data to train on"];
  updateChildren("learning-note", state.model_age ? note : "not trained here yet");
  renderErrors(state);
  renderLosses(state);
  const rejections = [state.counters.rejected, state.counters.refused].flatMap(Object.values);
  const counters = {
    Updates: formatNumber(state.updates),
    "Models merged": formatNumber(state.merges),
    "In the cache": formatNumber(state.cache.length),
    "Models sent": formatNumber(state.messages_sent),
    "Traffic sent": formatBytes(state.bytes_sent),
    Rejected: formatNumber(rejections.reduce((sum, count) => sum + count, 0)),
  };
  updateChildren(
    "counters",
    Object.entries(counters).map(([name, text]) =>
      createHtml("div", {}, createHtml("dt", {}, name), createHtml("dd", {}, text)),
    ),
  );
}

const fetchRoutes = (...names) => Promise.all(names.map((name) => fetchJson(`v1/${name}`)));

async function refreshPage() {
  const [state, peers, events] = await fetchRoutes("state", "peers", "events");
  const seriesCount = listings.series.length;
  if (state.series !== seriesCount || ++pollsSinceListing >= seriesCount / SERIES_PER_POLL) {
    const [series, replicas, savings] = await fetchRoutes("series", "replicas", "savings");
    listings = { series, replicas, savings };
    pollsSinceListing = 0;
  }
  // A peer that is down is no longer a neighbour, but the operator must still see it.
  const neighbours = peers.filter((peer) => peer.neighbour || !peer.alive);
  renderHeader(state);
  renderTiles(state, neighbours, listings);
  renderSavings(listings.savings);
  renderEvents(events);
  renderPeers(state, peers, neighbours);
  renderLearning(state);
  await renderForecasts({ state, events, ...listings });
}

async function pollNode() {
  let failure = null;
  try {
    if (!document.hidden || !lastResponseMs) await refreshPage();
    lastResponseMs = Date.now();
  } catch (error) {
    console.warn(error);
    failure =
      error instanceof ApiError
        ? `The node rejected a request: ${error.message}`
        : "The node does not respond.";
    updateChildren(
      "offline",
      failure,
      lastResponseMs && ` This is its state at ${formatTime(lastResponseMs)}.`,
      " Retrying.",
    );
  }
  getElement("offline").hidden = !failure;
  document.body.classList.toggle("offline", Boolean(failure));
  setTimeout(pollNode, POLL_INTERVAL_MS);
}

pollNode();
