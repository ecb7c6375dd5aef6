// The scatter plot of two columns, on which rows are excluded by a press or a box.
import { byId, coalesceCalls, loadPlotly } from "./requests.js";

// Return a function that redraws the plot. It is first drawn when it scrolls into view.
export function initializeScatterPlot(fetchFigure, excludeRows) {
  const plot = byId("scatter").querySelector(".plot");
  const [xSelect, ySelect] = byId("scatter").querySelectorAll("select");
  const getAxes = () => ({ x: xSelect.value, y: ySelect.value });
  let isSeen = false;

  const redraw = coalesceCalls(async () => {
    if (!isSeen) return;
    const [plotly, response] = await Promise.all([loadPlotly(), fetchFigure(getAxes())]);
    if (!response) return;
    const { data, layout } = JSON.parse(response.figure);
    const isFirst = !plot.layout;
    // On a touch screen, dragging scrolls the page.
    const dragmode = matchMedia("(pointer: coarse)").matches ? false : "select";
    const uirevision = JSON.stringify(getAxes()); // a zoom lasts until the axes change
    const overrides = { dragmode, uirevision, selectionrevision: Math.random(), selections: [], margin: { t: 28, r: 20, l: 10 } };
    await plotly.react(plot, data, { ...layout, ...overrides }, { responsive: true, displaylogo: false });
    byId("scatter-note").textContent = response.note;
    if (!isFirst) return;
    plot.on("plotly_click", ({ points }) => excludeRows({ row: points[0].customdata }));
    plot.on("plotly_selected", (event) => {
      const { x: [x0, x1] = [], y: [y0, y1] = [] } = event?.range ?? {};
      if (x0 !== undefined) excludeRows({ ...getAxes(), x0, x1, y0, y1 });
    });
  });

  new IntersectionObserver(([{ isIntersecting }]) => {
    if (isSeen || !isIntersecting) return;
    isSeen = true;
    redraw();
  }).observe(plot);
  for (const select of [xSelect, ySelect]) select.addEventListener("change", redraw);
  return redraw;
}
