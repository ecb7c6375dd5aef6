// The page of a table: one form, which the server validates and keeps as it is typed.
import { showBuildingBlocks, toggleBuildingBlock } from "./building-blocks.js";
import { findControl, focusFeedback, showFeedback } from "./feedback.js";
import { Grid } from "./grid.js";
import { byId, coalesceCalls, encodeFields, fetchJson, followRedirect, home, isItemMoved } from "./requests.js";
import { onSubmit, postFields, setText } from "./requests.js";
import { assignRole, showRoles } from "./roles.js";
import { initializeScatterPlot } from "./scatter.js";

const READINESS_POLL_MS = 300;
const form = byId("request");
const postForm = (route, fields = {}) => postFields(`${location.pathname}/${route}`, fields, form);

const gridRoot = document.querySelector(".grid"); // absent if the table cannot be read
const grid = gridRoot && new Grid(gridRoot, (fields) => postForm("rows", fields), { hasCheckboxes: true });
const redrawPlot = gridRoot && initializeScatterPlot((fields) => postForm("scatter", fields), excludeRows);
let pendingExclusion = Promise.resolve();

const validateForm = coalesceCalls(async (isStale) => {
  const response = await postForm("check");
  if (!response || isStale()) return;
  showError(response.error);
  setText(byId("commands"), response.command);
  byId("reading").innerHTML = response.typeset ?? "";
  byId("reading").hidden = !response.typeset;
});

// A question on how to read the table is already at the top of the page.
function showError(error) {
  showFeedback(form, error?.answers.length && form.querySelector(".notice") ? undefined : error);
}

function updateForm() {
  const task = form.querySelector("[name=task]:checked");
  for (const fields of form.querySelectorAll("[data-task]")) {
    fields.hidden = fields.disabled = fields.dataset.task !== task.value;
  }
  setText(byId("target-label"), task.dataset.question);
  setText(byId("examples"), task.dataset.examples);
  showRoles(form);
  showBuildingBlocks(form);
  if (grid) validateForm();
}

function updateFilters(texts = {}) {
  for (const [name, text] of Object.entries(texts)) findControl(form, name).value = text;
  grid.reload();
  redrawPlot();
  validateForm();
}

// One at a time, since each starts from the fields that the last one returned.
function excludeRows(selection) {
  pendingExclusion = pendingExclusion.then(async () => updateFilters((await postForm("exclude", selection))?.fields));
}

async function readAgain() {
  if (await postForm("draft")) location.reload();
}

async function showReadiness() {
  const note = (await fetchJson(`${home}readiness`))?.note;
  setText(byId("readiness"), note ? `${note} You can press Run meanwhile.` : "");
  if (note) setTimeout(showReadiness, READINESS_POLL_MS);
}

form.addEventListener("input", ({ target }) => {
  if (target.matches(".grid tbody input")) return excludeRows({ row: target.value });
  if (target.matches("#filters *")) return updateFilters();
  // Rows and columns that were named belong to the other sheet.
  if (target.name === "sheet") for (const control of form.querySelectorAll("[type=text], textarea")) control.value = "";
  if (target.matches("[data-reading] select")) return readAgain();
  if (target.matches("#building-blocks *")) toggleBuildingBlock(form, target);
  if (target.dataset.column) {
    const labelColumns = form.elements.categorical.value;
    assignRole(form, target);
    if (form.elements.categorical.value !== labelColumns) return readAgain();
  }
  updateForm();
});
form.addEventListener("click", ({ target }) => {
  if (target.dataset.answers) findControl(form, target.dataset.answers).value = target.value;
  if (target.dataset.answers || target.id === "reload") readAgain();
  if (target.id === "include-all") updateFilters({ "exclude-rows": "", where: "" });
});
onSubmit(form, async () => {
  await pendingExclusion;
  const response = await postForm("run");
  showError(response?.error);
  focusFeedback(form);
  followRedirect(response);
});
// The last keystrokes may not have been validated, and so not kept.
addEventListener("pagehide", () => isItemMoved || navigator.sendBeacon(`${location.pathname}/draft`, encodeFields(form)));
history.replaceState(null, "", location.pathname); // a query fills in the form only once
updateForm();
showReadiness();
