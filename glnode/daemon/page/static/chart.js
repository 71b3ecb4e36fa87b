// Draw one series: its load, past and current forecasts with their band, events, and a tooltip.

import { createHtml, createSvg } from "./dom.js";
import {
  formatDate,
  formatDateTime,
  formatDateTimeSeconds,
  formatDuration,
  formatNumber,
  formatTime,
} from "./format.js";

const MARGIN = { top: 28, right: 10, bottom: 26, left: 54 };
const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 20160, 40320];

const createLinearScale = (from, to, low, high) => (value) =>
  low + ((value - from) / (to - from || 1)) * (high - low);

// The axis starts at zero, unless the values are so far above it that their variation would be invisible.
function computeValueTicks(values) {
  const [lowest, highest] = [Math.min(...values), Math.max(...values) || 1];
  const bottom = lowest > 0.6 * highest ? Math.min(lowest, 0.95 * highest) : 0;
  const minInterval = (highest - bottom) / 5;
  const power = 10 ** Math.floor(Math.log10(minInterval));
  const interval = power * [1, 2, 2.5, 5, 10].find((multiple) => multiple * power >= minInterval * 0.999);
  const first = Math.floor(bottom / interval);
  const length = Math.ceil(highest / interval) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * interval);
}

// Ticks fall on round times in the browser's time zone.
function computeTimeTicks(first, last, maxCount) {
  const minutes =
    TICK_MINUTES.find((gap) => (last - first) / (gap * 60e3) <= maxCount) ?? TICK_MINUTES.at(-1);
  const tick = new Date(first);
  tick.setHours(0, 0, 0, 0);
  const ticks = [];
  while (tick <= last) {
    if (tick >= first) ticks.push(new Date(tick));
    // Local-time arithmetic does not advance across the hour that a daylight saving change repeats.
    const previous = tick.getTime();
    tick.setMinutes(tick.getMinutes() + minutes);
    if (tick <= previous) tick.setTime(previous + minutes * 60e3);
  }
  return ticks;
}

// A null `key` ends a segment, so that a gap is not interpolated.
function splitSegments(points, key) {
  const segments = [[]];
  for (const point of points) {
    if (point[key] == null) segments.push([]);
    else segments.at(-1).push(point);
  }
  return segments.filter((segment) => segment.length);
}

const formatPath = (pairs) => `M${pairs.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;
const createLine = (kind, pairs) => createSvg("path", { class: kind, d: formatPath(pairs) });
const createArea = (kind, pairs) => createSvg("path", { class: kind, d: `${formatPath(pairs)}Z` });
const createDot = (kind, [cx, cy], r) => createSvg("circle", { class: kind, cx, cy, r });
const createLabel = (text, x, y, anchor) => createSvg("text", { x, y, "text-anchor": anchor }, text);

function createTooltipRows(point, bucketSeconds) {
  const createRow = (name, text) =>
    createHtml("div", {}, createHtml("span", { class: "muted" }, name), createHtml("b", {}, text));
  return [
    createHtml("div", {}, (bucketSeconds % 60 ? formatDateTimeSeconds : formatDateTime)(point.time)),
    "value" in point && createRow("Observed", point.value == null ? "no data" : formatNumber(point.value)),
    point.peak > point.value && createRow("Peak", formatNumber(point.peak)),
    point.mean != null && createRow("Forecast", formatNumber(point.mean)),
    point.q10 != null && createRow("10–90%", `${formatNumber(point.q10)} – ${formatNumber(point.q90)}`),
  ];
}

export class Chart {
  #container;
  #data = null;
  #pointerX = null;
  #overlay = createHtml("div");
  #scaleX = null;

  constructor(container) {
    this.#container = container;
    new ResizeObserver(() => this.#drawChart()).observe(container);
    const trackPointer = ({ type, clientX }) => {
      this.#pointerX = type === "pointerleave" ? null : clientX - container.getBoundingClientRect().left;
      this.#drawTooltip();
    };
    for (const type of ["pointermove", "pointerdown", "pointerleave"])
      container.addEventListener(type, trackPointer);
  }

  // `past` and `future` are points in requests a second. `intervals` are events, with times in milliseconds.
  setData({ name, past, future, intervals, bucketSeconds, futureSeconds }) {
    this.#data = {
      name,
      past,
      future,
      intervals,
      bucketSeconds,
      futureSeconds,
      points: [...past, ...future],
    };
    this.#drawChart();
  }

  showMessage(message) {
    this.#data = null;
    this.#container.replaceChildren(createHtml("p", { class: "empty" }, message));
  }

  #drawChart() {
    const { clientWidth: width, clientHeight: height } = this.#container;
    if (!this.#data || !width) return;
    const { name, past, future, intervals, futureSeconds, points } = this.#data;
    // Past bands are left out of the range: one wide band after a burst would flatten the load.
    const values = [
      ...past.map(({ value }) => value),
      ...future.flatMap(({ mean, q10, q90 }) => [mean, q10, q90]),
    ];
    const levels = computeValueTicks(values.filter(Number.isFinite));
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const scaleX = (this.#scaleX = createLinearScale(points[0].time, points.at(-1).time, MARGIN.left, right));
    const scaleY = createLinearScale(levels[0], levels.at(-1), bottom, MARGIN.top);
    const clampValue = (value, low, high) => Math.min(Math.max(value, low), high);
    const projectPoints = (segment, key) =>
      segment.map((point) => [scaleX(point.time), clampValue(scaleY(point[key]), MARGIN.top, bottom)]);
    const createColumn = (kind, start, end) => {
      const [x, xEnd] = [start, end].map((time) => clampValue(scaleX(time), MARGIN.left, right));
      const box = { x, y: MARGIN.top, width: xEnd - x, height: bottom - MARGIN.top };
      return xEnd > x && createSvg("rect", { class: kind, ...box });
    };

    const last = past.findLast((point) => point.value != null);
    const origin = last ? projectPoints([last], "value") : [];
    const projectFuture = (key) => [...origin, ...projectPoints(future, key)];
    const timeTicks = computeTimeTicks(points[0].time, points.at(-1).time, width / 95);

    const image = createSvg(
      "svg",
      { width, height, role: "img", "aria-label": `Load and forecast of ${name}` },
      createColumn("future", (last ?? future[0]).time, Infinity),
      intervals.map(({ kind, start, end }) => createColumn(`event ${kind}`, start, end)),
      levels.flatMap((level) => [
        createSvg("line", {
          class: "grid",
          x1: MARGIN.left,
          x2: right,
          y1: scaleY(level),
          y2: scaleY(level),
        }),
        createLabel(formatNumber(level), MARGIN.left - 8, scaleY(level) + 4, "end"),
      ]),
      timeTicks
        .filter((tick) => scaleX(tick) < right - 24)
        .map((tick) => {
          const isMidnight = tick.getHours() + tick.getMinutes() === 0;
          return createLabel(
            (isMidnight ? formatDate : formatTime)(tick),
            scaleX(tick),
            height - 6,
            "middle",
          );
        }),
      createLabel("requests/s", 0, MARGIN.top - 14, "start"),
      createLabel(`next ${formatDuration(futureSeconds)}`, right, MARGIN.top - 14, "end"),
      splitSegments(past, "q10").map((segment) =>
        createArea("past-band", [
          ...projectPoints(segment, "q90"),
          ...projectPoints(segment, "q10").reverse(),
        ]),
      ),
      splitSegments(past, "mean").map((segment) =>
        createLine("past-forecast", projectPoints(segment, "mean")),
      ),
      splitSegments(past, "value")
        .map((segment) => projectPoints(segment, "value"))
        .map((pairs) =>
          pairs.length > 1 ? createLine("actual", pairs) : createDot("actual", pairs[0], 1.5),
        ),
      future[0].q10 != null &&
        createArea("band", [...projectFuture("q90"), ...projectFuture("q10").reverse()]),
      createLine("forecast", projectFuture("mean")),
      origin.map((position) => createDot("actual", position, 3.5)),
      future.length === 1 && createDot("forecast", projectFuture("mean").at(-1), 3.5),
    );
    this.#container.replaceChildren(image, this.#overlay);
    this.#drawTooltip();
  }

  #drawTooltip() {
    if (this.#pointerX == null || !this.#data || !this.#scaleX) return this.#overlay.replaceChildren();
    const getDistance = (point) => Math.abs(this.#scaleX(point.time) - this.#pointerX);
    const nearest = this.#data.points.reduce((best, point) =>
      getDistance(point) < getDistance(best) ? point : best,
    );
    const x = this.#scaleX(nearest.time);
    const crosshair = createHtml("div", { class: "crosshair" });
    const tooltip = createHtml(
      "div",
      { class: `tooltip ${x > this.#container.clientWidth / 2 ? "flipped" : ""}` },
      createTooltipRows(nearest, this.#data.bucketSeconds),
    );
    crosshair.style.left = tooltip.style.left = `${x}px`;
    this.#overlay.replaceChildren(crosshair, tooltip);
  }
}

export function createSparkline(values) {
  const scaleX = createLinearScale(0, values.length - 1, 0, 100);
  const scaleY = createLinearScale(0.9 * Math.min(...values), Math.max(...values), 99, 6);
  const line = values.map((value, index) => [scaleX(index), scaleY(value)]);
  return createSvg(
    "svg",
    { class: "sparkline", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    createArea("band", [[0, 100], ...line, [100, 100]]),
    createLine("forecast", line),
  );
}
