// Format numbers, durations and times for display.

const INTEGER = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const DECIMAL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, notation: "compact" });

export function formatNumber(value) {
  if (value == null) return "–";
  if (value >= 1e15 || (value > 0 && value < 1e-4)) return value.toExponential(1);
  return (value >= 1e5 ? COMPACT : value >= 100 ? INTEGER : DECIMAL).format(value);
}

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercentage = (fraction) =>
  fraction > 0 && fraction < 1e-5 ? "<0.001%" : `${Number((100 * fraction).toPrecision(2))}%`;

function formatInLargestUnit(value, unitSizes) {
  const units = Object.entries(unitSizes);
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${Number((value / size).toFixed(1))} ${unit}`;
}

export const formatDuration = (seconds) => formatInLargestUnit(seconds, { d: 86400, h: 3600, min: 60, s: 1 });
export const formatBytes = (count) => formatInLargestUnit(count, { GB: 1e9, MB: 1e6, kB: 1e3, B: 1 });

const createTimeFormatter = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const DATE = { weekday: "short", day: "numeric", month: "short" };
const TIME = { hour: "2-digit", minute: "2-digit" };

export const formatDate = createTimeFormatter(DATE);
export const formatTime = createTimeFormatter(TIME);
export const formatDateTime = createTimeFormatter({ ...DATE, ...TIME });
export const formatDateTimeYear = createTimeFormatter({
  ...DATE,
  ...TIME,
  weekday: undefined,
  year: "numeric",
});
export const formatDateTimeSeconds = createTimeFormatter({ ...DATE, ...TIME, second: "2-digit" });
export const formatDateTimeZone = createTimeFormatter({
  ...DATE,
  ...TIME,
  year: "numeric",
  timeZoneName: "short",
});
