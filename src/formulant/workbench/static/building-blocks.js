// The list of operators. It is a view of the form's `operators` field, which holds the state.
import { findControl } from "./feedback.js";
import { byId } from "./requests.js";

const isRemoval = (item) => item.length > 1 && item.startsWith("-") && !item.startsWith("-:");
const getName = (item) => item.slice(isRemoval(item) ? 1 : 0).split(":")[0];

// A list that adds nothing starts from the default operators.
function readItems(control) {
  const items = control.value.split(/[\s,]+/).filter(Boolean);
  return items.every(isRemoval) ? ["default", ...items] : items;
}

export function toggleBuildingBlock(form, checkbox) {
  const control = findControl(form, "operators");
  const items = readItems(control).filter((item) => getName(item) !== checkbox.value);
  const isImplied = items.includes("default") && "isDefault" in checkbox.dataset;
  if (checkbox.checked !== isImplied) items.push(checkbox.checked ? checkbox.value : `-${checkbox.value}`);
  control.value = items.join(",").replace(/^default$/, "");
}

export function showBuildingBlocks(form) {
  const control = findControl(form, "operators");
  byId("building-blocks").hidden = !control;
  if (!control) return;
  const items = readItems(control);
  for (const checkbox of byId("building-blocks").querySelectorAll("input")) {
    const item = items.findLast((other) => getName(other) === checkbox.value);
    checkbox.checked = item ? !isRemoval(item) : items.includes("default") && "isDefault" in checkbox.dataset;
  }
}
