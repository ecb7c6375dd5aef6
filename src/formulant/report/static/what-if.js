// What-if sliders, with a response curve per input. The model's JavaScript export computes all values.
"use strict";

async function initializeWhatIf(root) {
  const { name, source, controls, plotted, interval, labels } = JSON.parse(root.querySelector("script").textContent);
  const moduleUrl = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const model = await import(moduleUrl);
  URL.revokeObjectURL(moduleUrl);
  const computeOutputs = model.predictAll ?? ((row) => ({ prediction: model.predict(row) }));
  const row = Object.fromEntries(controls.map((control) => [control.name, control.initial_value]));

  root.querySelectorAll(".control").forEach((card, controlIndex) => {
    const control = controls[controlIndex];
    const [field, slider] = card.querySelectorAll("select, input");
    const isText = typeof control.initial_value === "string";
    const syncSlider = () => {
      const value = (row[control.name] = isText ? field.value : field.valueAsNumber);
      if (Number.isNaN(value)) return;
      const gridIndex = control.values.findIndex((gridValue) => (isText ? gridValue === value : gridValue >= value));
      slider.value = gridIndex < 0 ? slider.max : gridIndex;
      slider.ariaValueText = field.value;
    };
    control.response = card.querySelector(".response");
    field.value = control.initial_value;
    syncSlider();
    card.addEventListener("input", ({ target }) => {
      if (target === slider) field.value = control.values[slider.value];
      syncSlider();
      updateOutputs();
    });
  });

  function updateOutputs() {
    const emptyNames = controls.map(({ name }) => name).filter((name) => Number.isNaN(row[name]));
    if (emptyNames.length) {
      root.querySelector("output").textContent = "–";
      root.querySelector(".remark").textContent = `Enter a value for ${emptyNames.join(" and ")}.`;
      return;
    }
    const outputs = computeOutputs(row);
    const isLabel = typeof outputs.prediction === "string";
    const key = plotted ?? (isLabel ? `probability(${outputs.prediction})` : "prediction");
    const output = root.querySelector("output");
    output.textContent = isLabel ? outputs.prediction : formatNumber(outputs.prediction);
    output.title = outputs.prediction;
    output.dataset.outputs = JSON.stringify(outputs);
    root.querySelector(".remark").textContent = buildRemarks(outputs, key).join(" · ");
    if (key in outputs) {
      const curveName = key === "prediction" ? name : key;
      return drawCurves(computeOutputs, key, `Each response curve is ${curveName} as that input alone moves.`);
    }
    // Rules predict a label without a probability, so plot the indicator of that label.
    const [other, label] = labels.length === 2 ? labels : ["other", outputs.prediction];
    const computeIndicator = (point) => ({ indicator: Number(computeOutputs(point).prediction === label) });
    drawCurves(computeIndicator, "indicator", "Each curve is the answer as that input alone moves.", [label, other]);
  }

  function buildRemarks(outputs, key) {
    const isOutOfRange = ({ name, values }) =>
      typeof row[name] === "number" && (row[name] < values[0] || row[name] > values.at(-1));
    return [
      interval && `${interval}: ${formatNumber(outputs.lower)} to ${formatNumber(outputs.upper)}`,
      key !== "prediction" && key in outputs && `${key} ${formatNumber(outputs[key])}`,
      outputs.rule_number && `by rule ${outputs.rule_number}`,
      ...controls.filter(isOutOfRange).map(({ name }) => `⚠ ${name} is outside the range of the data`),
      ...Object.entries(outputs).map(([key, value]) => value === 1 && /^flag\(/.test(key) && `⚠ ${key.slice(5, -1)}`),
    ].filter(Boolean);
  }

  // All curves share one y-scale, so that their slopes are comparable.
  function drawCurves(computeValues, key, legend, axisLabels) {
    const outputs = computeValues(row);
    const curves = controls.map(({ name, values }) => values.map((gridValue) => computeValues({ ...row, [name]: gridValue })));
    const keys = interval ? [key, "lower", "upper"] : [key];
    let [low, high] = key === "prediction" ? [Infinity, -Infinity] : [0, 1];
    for (const point of [outputs, ...curves.flat()]) {
      for (const value of keys.map((outputName) => point[outputName]).filter(Number.isFinite)) {
        [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
    const formatPoint = (x, value) => `${x.toFixed(1)} ${((100 * (high - value)) / (high - low) || 0).toFixed(1)}`;
    controls.forEach((control, controlIndex) => {
      const lastIndex = control.values.length - 1;
      const scaleX = (index) => (100 * Math.min(Math.max(index, 0), lastIndex)) / lastIndex || 0;
      const offsets = typeof control.initial_value === "string" ? [-0.5, 0.5] : [0]; // a label is a horizontal segment
      const buildPoints = (outputName) =>
        curves[controlIndex].flatMap(({ [outputName]: value }, index) =>
          offsets.map((offset) => (Number.isFinite(value) ? formatPoint(scaleX(index + offset), value) : null)),
        );
      const [band, curve, marker] = control.response.querySelectorAll("path");
      const outline = interval ? [...buildPoints("lower"), ...buildPoints("upper").reverse()] : [];
      const index = control.response.nextElementSibling.valueAsNumber;
      band.setAttribute("d", buildPath(outline.filter(Boolean)));
      curve.setAttribute("d", buildPath(buildPoints(key)));
      marker.setAttribute("d", Number.isFinite(outputs[key]) ? `M${formatPoint(scaleX(index), outputs[key])}h0` : "");
      const [top, bottom] = control.response.querySelectorAll("span");
      [top.textContent, bottom.textContent] = axisLabels ?? [high, low].map((limit) => formatNumber(limit, 3));
    });
    const band = interval ? ` The band is the ${interval}.` : "";
    root.querySelector(".legend").textContent = legend + band;
  }

  updateOutputs();
}

// A null point breaks the path into separate segments.
function buildPath(points) {
  return points.map((point, index) => (point ? (points[index - 1] ? "L" : "M") + point : "")).join("");
}

function formatNumber(value, digits = 4) {
  if (!Number.isFinite(value)) return Math.abs(value) === Infinity ? "unbounded" : "undefined";
  const magnitude = Math.abs(value);
  if (magnitude && (magnitude < 10 ** -digits || magnitude >= 100 ** digits)) return value.toExponential(digits - 1);
  return magnitude >= 10 ** digits ? value.toFixed(0) : String(Number(value.toPrecision(digits)));
}
