// List, add and delete events: ignored intervals, planned load and holidays.

import { ApiError, fetchJson } from "./api.js";
import { createBadge, createEmptyState, createHtml, getElement, updateChildren } from "./dom.js";
import { formatDateTimeYear, formatNumber } from "./format.js";

const form = getElement("event-form");

function describeEvent({ start, end, factor, floor, country, subdivision, series, note }) {
  return [
    start && `${formatDateTimeYear(Date.parse(start))} to ${formatDateTimeYear(Date.parse(end))}`,
    factor && `${formatNumber(factor)}× the forecast`,
    floor && `at least ${formatNumber(floor)}/s`,
    country && [country, subdivision].filter(Boolean).join("-"),
    series === "*" ? "all series" : series,
    note,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function renderEvents(events) {
  const createItem = (event) =>
    createHtml(
      "li",
      {},
      createBadge(event.kind, { planned: "warn", holidays: "accent" }[event.kind]),
      createHtml("span", {}, describeEvent(event)),
      createHtml("button", { value: event.id }, "Delete"),
    );
  const hint = "Add an outage to ignore, a sale to plan for, or a country's holidays.";
  if (events.length) updateChildren("event-list", events.toReversed().map(createItem));
  else
    updateChildren(
      "event-list",
      createHtml("li", { class: "placeholder" }, createEmptyState("No events", hint)),
    );
}

// A disabled input is neither validated nor submitted.
function updateFields() {
  for (const label of form.querySelectorAll("[data-kinds]")) {
    label.hidden = !label.dataset.kinds.split(" ").includes(form.elements.kind.value);
    label.control.disabled = label.hidden;
  }
}

function readForm() {
  const parsers = { number: Number, "datetime-local": (text) => new Date(text).toISOString() };
  const entries = [...new FormData(form)].filter(([, text]) => text !== "");
  return Object.fromEntries(
    entries.map(([name, text]) => [name, (parsers[form.elements[name].type] ?? String)(text)]),
  );
}

// Return whether the node accepted the change.
async function sendChange(path, options) {
  let message = null;
  try {
    await fetchJson(path, { ...options, token: getElement("write-token").value.trim() });
    renderEvents(await fetchJson("v1/events"));
  } catch (error) {
    message = error instanceof ApiError ? error.message : "The node does not respond.";
    if (error.status === 401 || error.status === 403) getElement("token-field").hidden = false;
  }
  updateChildren("event-error", message);
  getElement("event-error").hidden = !message;
  return !message;
}

function toggleForm(isOpen) {
  form.hidden = !isOpen;
  getElement("event-list").hidden = isOpen;
  getElement("add-event").hidden = isOpen;
  getElement("event-error").hidden = true;
  form.reset();
  updateFields();
}

form.elements.kind.addEventListener("change", updateFields);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await sendChange("v1/events", { method: "POST", body: readForm() })) toggleForm(false);
});
getElement("add-event").addEventListener("click", () => toggleForm(true));
getElement("cancel-event").addEventListener("click", () => toggleForm(false));
getElement("event-list").addEventListener("click", ({ target }) => {
  if (target.matches("button"))
    sendChange(`v1/events/${encodeURIComponent(target.value)}`, { method: "DELETE" });
});
