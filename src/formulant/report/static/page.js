// Renders the figures, and replaces the answer and details when another model is selected.
"use strict";

const page = {
  // The workbench overrides these two: it loads Plotly lazily, and fetches each view from its server.
  loadPlotly: async () => Plotly,
  async loadView(size) {
    const viewTemplate = document.querySelector(`template[data-size="${size}"]`);
    return viewTemplate ? viewTemplate.content.cloneNode(true) : page.initialView.cloneNode(true);
  },
  initialView: document.createDocumentFragment(),

  replaceElement(oldElement, newElement) {
    // Reuse the plot of a live front: recreating it would flicker on every update.
    const existingPlot = oldElement.querySelector(".front .js-plotly-plot");
    if (existingPlot) newElement.querySelector(".front .plot")?.replaceWith(existingPlot);
    for (const plot of oldElement.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
    oldElement.replaceWith(newElement);
    page.initializeElement(newElement);
  },

  initializeElement(root) {
    root.querySelectorAll(".what-if").forEach(initializeWhatIf);
    root.querySelectorAll(".plot").forEach(page.drawPlot);
  },

  async drawPlot(plot) {
    const plotly = await page.loadPlotly();
    await new Promise((resolve) => setTimeout(resolve)); // yield, so the text is painted first
    if (!plot.isConnected) return;
    const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
    Object.assign(layout, { margin: { t: 28, r: 20, l: 10 }, font: { size: 12 } });
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false; // a swipe scrolls the page
    await plotly.react(plot, data, layout, { responsive: true, displaylogo: false });
    const front = plot.closest(".front");
    if (!front || !plot.isConnected) return;
    plot.removeAllListeners("plotly_click");
    plot.on("plotly_click", ({ points }) => front.querySelector(`[value="${points[0].x}"]`).click());
    page.markSelectedSize(front);
  },

  markSelectedSize(front) {
    const plot = front.querySelector(".js-plotly-plot");
    const x = Number(front.dataset.size);
    if (!plot?.layout?.shapes || plot.layout.shapes[0].x0 === x) return;
    Plotly.relayout(plot, { "shapes[0].x0": x, "shapes[0].x1": x, "annotations[0].x": x });
  },

  async selectModel(radio) {
    const view = await page.loadView(radio.value);
    if (!view || !radio.checked || !radio.isConnected) return;
    const front = radio.closest(".front");
    const top = front.getBoundingClientRect().top;
    for (const part of [...view.children]) {
      page.replaceElement(document.querySelector(`[data-part="${part.dataset.part}"]`), part);
    }
    // Compensate for a change in the answer's height, so the front stays under the pointer.
    scrollBy(0, front.getBoundingClientRect().top - top);
    front.dataset.size = radio.value;
    page.markSelectedSize(front);
  },
};

addEventListener("change", ({ target }) => target.closest(".front") && page.selectModel(target));
addEventListener("click", ({ target }) => {
  if (target.closest("label")) return;
  const radio = target.closest(".front tr")?.querySelector("input");
  radio?.focus({ preventScroll: true });
  radio?.click();
});
// Plotly draws for a fixed size, and the page's layout is not known before printing.
const PRINT_SIZE = { width: 660, height: 330 };
for (const [event, isPrinting] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    for (const plot of document.querySelectorAll(".js-plotly-plot")) {
      const height = parseFloat(plot.style.height) || PRINT_SIZE.height;
      Plotly.relayout(plot, isPrinting ? { ...PRINT_SIZE, height } : { width: null, height: null, autosize: true });
    }
  });
}
addEventListener("DOMContentLoaded", () => {
  for (const part of document.querySelectorAll("[data-part]")) page.initialView.append(part.cloneNode(true));
  page.initializeElement(document);
});
