// Requests to the server. A failure is shown on the page, and gives `undefined`.

export const home = document.body.dataset.home;
export const byId = (id) => document.getElementById(id);
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const parseHtml = (html) => createElement("div", { innerHTML: html });

// Set an element's text, and hide it if there is none. Unchanged text keeps its selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

const pendingRequests = new Set();
let pendingMove = Promise.resolve();
export let isItemMoved = false;

export async function sendRequest(url, options) {
  await pendingMove;
  const request = fetchOrAlert(url, options);
  pendingRequests.add(request);
  return request.finally(() => pendingRequests.delete(request));
}

// Post a request that moves a table or a run, after which the page's URLs may be invalid.
// It waits for the pending requests, and later ones are sent only if it fails.
export async function postMove(url, fields, alert) {
  await pendingMove;
  const { promise, resolve } = Promise.withResolvers();
  pendingMove = promise;
  await Promise.all(pendingRequests);
  const response = await fetchOrAlert(url, { method: "POST", body: encodeFields(fields) }, alert);
  isItemMoved = Boolean(response);
  if (isItemMoved) addEventListener("pageshow", () => location.reload()); // from the back-forward cache
  else resolve();
  return response?.json();
}

async function fetchOrAlert(url, options, alert = byId("problem")) {
  try {
    const response = await fetch(url, options);
    if (response.ok) return response;
    setText(alert, await response.text());
  } catch {
    setText(alert, "The workbench has closed. Your runs are kept: open it again with formulant ui.");
    dispatchEvent(new Event("disconnect"));
  }
  alert.scrollIntoView({ block: "nearest" });
}

export async function fetchJson(url) {
  return (await sendRequest(url))?.json();
}

// Encode the fields of forms and of plain objects.
export function encodeFields(...sources) {
  const entries = sources.map((source) => (source instanceof HTMLFormElement ? new FormData(source) : Object.entries(source)));
  return new URLSearchParams(entries.flatMap((items) => [...items]));
}

export async function postFields(url, ...sources) {
  return (await sendRequest(url, { method: "POST", body: encodeFields(...sources) }))?.json();
}

export async function uploadTable(name, body, chooser) {
  const limit = Number(chooser.dataset.limit);
  if (body.size > limit) {
    return setText(byId("problem"), `The limit is ${limit / 1e6} MB. Put a larger table in the workbench's directory.`);
  }
  return (await sendRequest(`${home}tables/${encodeURIComponent(name)}`, { method: "PUT", body }))?.json();
}

export function followRedirect(response) {
  if (response?.address) location.assign(response.address);
}

export function onSubmit(form, handleSubmit) {
  form.addEventListener("submit", async (event) => {
    if (event.submitter?.formMethod === "dialog") return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    setText(byId("problem"), "");
    await handleSubmit(form).finally(() => (form.ariaBusy = null));
  });
}

// Wrap `task` so that it never runs twice at once. Calls that arrive meanwhile make it run once more.
export function coalesceCalls(task) {
  let [isRunning, isStale] = [false, false];
  return async () => {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isStale) {
        isStale = false;
        await task(() => isStale);
      }
    } finally {
      isRunning = false;
    }
  };
}

let plotly;

// Plotly is large, so it is loaded on first use, after the next frame is painted.
export function loadPlotly() {
  return (plotly ??= new Promise((resolve) => {
    const script = createElement("script", { src: `${home}assets/plotly.js`, onload: () => resolve(Plotly) });
    requestAnimationFrame(() => setTimeout(() => document.head.append(script)));
  }));
}
