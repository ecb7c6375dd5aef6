// The menu of each column's role. It is a view of the form's fields, which hold the state.
import { findControl } from "./feedback.js";

// As in CSV, a name with a comma goes in double quotes.
const quoteName = (name) => (/[",]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name);
const unquoteName = (text) => (text.startsWith('"') ? text.slice(1, -1).replaceAll('""', '"') : text);

function readNames(control) {
  const texts = "isList" in control.dataset ? control.value.match(/\s*"(?:[^"]|"")*"|[^,]+/g) : [control.value];
  return (texts ?? []).map((text) => unquoteName(text.trim())).filter(Boolean);
}

function writeNames(control, names) {
  control.value = "isList" in control.dataset ? names.map(quoteName).join(",") : (names.at(-1) ?? "");
}

// Apply the menu's role in every task, so that it survives a change of task.
export function assignRole(form, menu) {
  const name = menu.dataset.column;
  for (const { value: role } of [...menu.options].slice(1)) {
    for (const control of form.querySelectorAll(`[name="${role}"]`)) {
      const names = readNames(control);
      const others = names.filter((other) => other !== name);
      if (role === menu.value) writeNames(control, [...others, name]);
      else if (others.length < names.length) writeNames(control, others);
    }
  }
}

// Show the roles that the fields give, and offer only those that the task has.
export function showRoles(form) {
  const menus = form.querySelectorAll("[data-column]");
  const controls = [...(menus[0]?.options ?? [])].map(({ value }) => value && findControl(form, value));
  const namesByRole = controls.map((control) => (control ? readNames(control) : []));
  for (const menu of menus) {
    controls.forEach((control, index) => (menu.options[index].hidden = index > 0 && !control));
    menu.selectedIndex = Math.max(namesByRole.findIndex((names) => names.includes(menu.dataset.column)), 0);
    menu.closest("th").dataset.role = menu.value;
  }
}
