// The panel of any action on a finished run: its form, its output and its downloads.
import { findControl, focusFeedback, showFeedback } from "./feedback.js";
import { Grid } from "./grid.js";
import { byId, createElement, encodeFields, fetchJson, followRedirect, home, onSubmit } from "./requests.js";
import { parseHtml, postFields, sendRequest, setText, uploadTable } from "./requests.js";

const BLOB_LIFETIME_MS = 60_000;
const [buttons, panel] = [byId("actions"), byId("action")];

export function showActions(labels) {
  const createButton = ([value, textContent]) => createElement("button", { value, textContent, ariaExpanded: "false" });
  buttons.replaceChildren(...Object.entries(labels).map(createButton));
  buttons.hidden = !buttons.firstChild;
  closeAction();
}

export function closeAction() {
  for (const button of buttons.children) button.ariaExpanded = "false";
  panel.replaceChildren();
  panel.hidden = true;
}

// `postForModel` posts to a route of the run, about the model on screen.
export function initializeActions(postForModel) {
  buttons.addEventListener("click", async ({ target }) => {
    if (target === buttons) return;
    const wasOpen = target.ariaExpanded === "true";
    closeAction();
    if (wasOpen) return;
    target.ariaExpanded = "true";
    const route = `actions/${target.value}`;
    const response = await fetchJson(`${location.pathname}/${route}`);
    if (!response || target.ariaExpanded !== "true") return;
    Object.assign(panel, { innerHTML: response.html, hidden: false });
    onSubmit(panel.querySelector("form"), async (form) => showOutput(form, await postForModel(route, form)));
  });
  panel.addEventListener("change", ({ target }) => {
    if (target.type === "file") uploadChoice(target);
    else if (target.matches(".table-choice:first-child select")) listSheets(target);
  });
  panel.addEventListener("click", ({ target }) => {
    if (target.matches("button[data-file]")) downloadFile(target);
    if (!target.dataset.answers) return;
    findControl(target.form, target.dataset.answers).value = target.value;
    target.form.requestSubmit();
  });
}

async function showOutput(form, response) {
  if (!response || !form.isConnected) return;
  showFeedback(form, response.error);
  focusFeedback(form);
  followRedirect(response);
  const output = response.html ? parseHtml(response.html).firstElementChild : createElement("div", { className: "output" });
  page.replaceElement(panel.querySelector(".output"), output);
  appendCommand(response.command);
  const [grid, image] = [output.querySelector(".grid"), output.querySelector("img")];
  if (grid) new Grid(grid, (fields) => postFields(`${output.dataset.url}/rows`, fields));
  if (image) image.src = (await fetchFile(image, "image/svg+xml"))?.url ?? "";
  // If there is nothing to look at, the file is all that was asked for.
  else if (response.html && !response.command) await downloadFile(output.querySelector("button[data-file]"));
}

async function fetchFile(element, type = "") {
  const body = encodeFields({ file: element.dataset.file });
  const response = await sendRequest(`${element.closest(".output").dataset.url}/file`, { method: "POST", body });
  if (!response) return;
  const url = URL.createObjectURL(new Blob([await response.blob()], { type }));
  setTimeout(() => URL.revokeObjectURL(url), BLOB_LIFETIME_MS);
  return { url, command: decodeURIComponent(response.headers.get("Command-Line")) };
}

async function downloadFile(button) {
  const file = await fetchFile(button, "application/octet-stream");
  if (!file) return;
  createElement("a", { href: file.url, download: button.dataset.file }).click();
  appendCommand(file.command);
}

function appendCommand(command) {
  const lines = new Set([...byId("commands").textContent.split("\n"), command].filter(Boolean));
  setText(byId("commands"), [...lines].join("\n"));
}

async function uploadChoice(chooser) {
  const [file] = chooser.files;
  const response = file && (await uploadTable(file.name, file, chooser));
  chooser.value = "";
  if (!response) return;
  const select = chooser.closest(".table-choice").querySelector("select");
  select.add(new Option(response.name, response.name, true, true));
  select.dispatchEvent(new Event("change", { bubbles: true }));
}

async function listSheets({ form, value }) {
  const select = findControl(form, "sheet");
  if (!select) return;
  select.length = 1;
  const response = value && (await fetchJson(`${home}sheets/${encodeURIComponent(value)}`));
  for (const name of response?.sheets ?? []) select.add(new Option(name, name));
  select.closest(".field").parentElement.hidden = select.length <= 2;
}
