// What every page has: filtering a list, and renaming, deleting and restoring tables and runs.
import { byId, followRedirect, home, onSubmit, postMove, setText } from "./requests.js";
import { hasRunningLinks, watchRunLinks } from "./run-links.js";

const dialog = byId("rename");
const alert = dialog.querySelector(".warning");

// On the home page a change is seen in its lists. Elsewhere the page follows its item.
function showChange(response) {
  if (response && location.pathname === home) location.assign(response.address.startsWith(`${home}?`) ? response.address : home);
  else followRedirect(response);
}

addEventListener("click", async ({ target: { dataset } }) => {
  if (dataset.post) showChange(await postMove(dataset.post, {}));
  if (!dataset.rename) return;
  dialog.dataset.name = dataset.rename;
  setText(alert, "");
  dialog.showModal();
  Object.assign(dialog.querySelector("input"), { value: dataset.rename.replace(/\.\w+$/, "") }).select();
});

onSubmit(dialog.querySelector("form"), async (form) => {
  const url = `${home}rename/${encodeURIComponent(dialog.dataset.name)}`;
  showChange(await postMove(url, form, alert));
});

addEventListener("input", ({ target }) => {
  if (!target.dataset.filters) return;
  const words = target.value.toLowerCase().split(/\s+/);
  for (const item of document.querySelectorAll(`${target.dataset.filters} [data-filtered]`)) {
    item.hidden = !words.every((word) => item.textContent.toLowerCase().includes(word));
  }
});

// `scrollIntoView` would also scroll the page, on a phone.
const link = document.querySelector("nav [aria-current]");
if (link) link.closest("ul").scrollTop = link.offsetTop - link.closest("ul").clientHeight / 2;

if (hasRunningLinks) watchRunLinks();
