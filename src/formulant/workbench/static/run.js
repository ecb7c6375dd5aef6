// Watching a run, stopping and resuming it, and picking a model.
import { closeAction, initializeActions, showActions } from "./actions.js";
import { showFeedback } from "./feedback.js";
import { byId, coalesceCalls, fetchJson, loadPlotly, onSubmit, parseHtml, postFields, setText } from "./requests.js";
import { hasRunningLinks, watchRunLinks } from "./run-links.js";

const [FIRST_POLL_MS, POLL_MS] = [30, 200];
const state = {};
let pendingPick = Promise.resolve();

page.loadPlotly = loadPlotly;
// One pick at a time, so that the last one made is the one that is saved.
page.loadView = (size) =>
  (pendingPick = pendingPick.then(async () => {
    if (document.querySelector(".front :checked").value !== size) return;
    const response = await postForModel("pick");
    if (!response) return;
    setText(byId("commands"), response.commands);
    setText(byId("notice"), "");
    document.querySelector("#action .output")?.replaceChildren(); // it was of the other model
    return parseHtml(response.view);
  }));

// Post a request about the model on screen. Another tab may have picked another since.
async function postForModel(route, ...sources) {
  const pick = document.querySelector(".front :checked")?.value;
  const model = { version: state.version ?? "", ...(pick && { pick }) };
  const response = await postFields(`${location.pathname}/${route}`, model, ...sources);
  if (!response?.is_outdated) return response;
  await pollState();
  setText(byId("notice"), "This run was changed elsewhere. The page now shows its current models: please try again.");
}

const pollState = coalesceCalls(async () => {
  do {
    const update = await fetchJson(`${location.pathname}/state?${new URLSearchParams({ version: state.version ?? "" })}`);
    if (!update) return;
    // The run may have ended even before the first poll, while its link still says "starting".
    if (update.running !== (state.running ?? hasRunningLinks)) watchRunLinks();
    showState(update);
    if (state.running) await new Promise((resolve) => setTimeout(resolve, state.version ? POLL_MS : FIRST_POLL_MS));
  } while (state.running);
});

function showState(update) {
  const hadFocus = document.activeElement.closest("#stop, #resume");
  const { running, resumable, again } = Object.assign(state, update);
  for (const id of ["status", "commands", "notice"]) setText(byId(id), update[id]);
  if (update.failure) setText(byId("problem"), update.failure);
  byId("status").classList.toggle("busy", running);
  byId("stop").hidden = !running;
  byId("resume").hidden = running || !resumable;
  byId("resume").elements.time.hidden = update.unfinished; // such a run keeps its budget
  Object.assign(byId("again"), { href: again, hidden: !again });
  if (hadFocus?.hidden) document.querySelector(".toolbar form:not([hidden]) button")?.focus();
  if (!update.body) return;
  showActions(update.actions);
  document.querySelector("h1").textContent = update.title;
  page.replaceElement(byId("result"), Object.assign(parseHtml(update.body), { id: "result" }));
}

addEventListener("disconnect", () => {
  const isSearch = state.status?.startsWith("Searching");
  const status = isSearch ? "The search stopped, and is saved for Resume." : "The run is saved when it ends.";
  if (state.running) showState({ ...state, running: false, resumable: false, body: "", status: `The workbench stopped. ${status}` });
});
onSubmit(byId("stop"), () => postFields(`${location.pathname}/stop`));
onSubmit(byId("resume"), async (form) => {
  await pendingPick;
  const response = await postForModel("resume", form);
  showFeedback(form, response?.error);
  if (!response || response.error) return;
  closeAction();
  state.version = "";
  pollState();
});
initializeActions(async (...request) => {
  await pendingPick;
  return postForModel(...request);
});
pollState();
