// The remarks beside the runs in the sidebar, which change as a run starts and ends.
import { coalesceCalls, fetchJson, home } from "./requests.js";

const POLL_MS = 1000;
let timer;
export const hasRunningLinks = Boolean(document.querySelector("nav [data-is-running]"));

// Update the remarks now, and then for as long as any run is running.
export const watchRunLinks = coalesceCalls(async () => {
  clearTimeout(timer);
  const response = await fetchJson(`${home}run-remarks`);
  if (!response) return;
  for (const link of document.querySelectorAll("#run-links a")) {
    if (Object.hasOwn(response.remarks, link.title)) link.querySelector("small").textContent = response.remarks[link.title];
  }
  if (response.is_running) timer = setTimeout(watchRunLinks, POLL_MS);
});
