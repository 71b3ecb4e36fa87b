// The dry run: what the replica counts would have cost, beside the reactive autoscaler's.

import { createEmptyState, createHtml, createTable, createTile, updateChildren } from "./dom.js";
import { formatDateTime, formatNumber, formatPercentage } from "./format.js";

const hasCapacity = ({ policy }) =>
  [policy, ...Object.values(policy.series)].some(({ capacity }) => capacity);
const hasAccount = ({ total }) => total.glnode?.observed_hours > 0;
const describeBaseline = (savings) => `HPA at ${Math.round(100 * savings.baseline_utilization)}%`;

export function createSavingsTile(savings) {
  const title = "Dry run";
  if (!hasAccount(savings))
    return createTile(title, "–", hasCapacity(savings) ? "starts with the next step" : "set policy.capacity");
  const { glnode, hpa } = savings.total;
  const percent = hpa.replica_hours ? Math.round(100 * (1 - glnode.replica_hours / hpa.replica_hours)) : 0;
  if (!percent) return createTile(title, "Level", "with the HPA");
  const value = `${formatNumber(Math.abs(percent))}% ${percent > 0 ? "fewer" : "more"}`;
  return createTile(title, value, "replicas than the HPA", percent > 0 ? "good" : "warn");
}

export function renderSavings(savings) {
  updateChildren(
    "savings-note",
    savings.since && `all series, since ${formatDateTime(Date.parse(savings.since))}`,
  );
  if (!hasCapacity(savings)) {
    const setting = createHtml("code", {}, "policy.capacity");
    const hint = ["Set ", setting, " to the requests a second that one replica serves."];
    return updateChildren("accounts", createEmptyState("No replica counts yet", ...hint));
  }
  if (!hasAccount(savings))
    return updateChildren(
      "accounts",
      createEmptyState("No account yet", "It starts when the next step closes."),
    );
  const { glnode, hpa } = savings.total;
  const formatters = [
    ["Replica-hours", (account) => formatNumber(account.replica_hours)],
    glnode.cost != null && [`Cost, ${savings.currency}`, (account) => formatNumber(account.cost)],
    ["Requests unserved", (account) => formatPercentage(account.unserved_requests / (account.requests || 1))],
    ["Minutes under-provisioned", (account) => formatNumber(account.underprovisioned_minutes)],
    ["Cold starts", (account) => formatNumber(account.cold_starts)],
    ["Scaling actions", (account) => formatNumber(account.scaling_actions)],
  ];
  const rows = formatters.filter(Boolean).map(([label, format]) => [label, format(glnode), format(hpa)]);
  updateChildren("accounts", createTable(["", "glnode", describeBaseline(savings)], rows));
}
