// The server's message on a form, shown beside the field that it concerns.
import { createElement } from "./requests.js";

export function findControl(form, name) {
  return form.querySelector(`[name="${name}"]:enabled`);
}

// Show `error`, or clear the last one. Its answers are buttons with `data-answers`.
export function showFeedback(form, error) {
  form.querySelector(".feedback")?.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  if (!error) return;
  // The reason may wrap, but not the lines that point at a character.
  const [reason, ...pointer] = error.message.split("\n");
  const feedback = createElement("div", { className: "feedback warning", role: "status" });
  feedback.append(createElement("p", { textContent: reason }));
  if (pointer.length) feedback.append(createElement("pre", { textContent: pointer.join("\n") }));
  for (const { label, field, value } of error.answers) {
    feedback.appendChild(createElement("button", { type: "button", textContent: label, value })).dataset.answers = field;
  }
  const control = findControl(form, error.field);
  // A row of fields is followed by its message. In a grid of options, the message is in the cell.
  const anchor = (control ?? form.querySelector("button.primary")).closest(".question, .fields, .joined, .field");
  if (anchor.matches(".field")) (anchor.parentElement.closest(".question, .fields") ?? anchor.lastElementChild).after(feedback);
  else anchor.after(feedback);
  if (!control) return;
  control.ariaInvalid = "true";
  control.closest("details")?.setAttribute("open", "");
}

export function focusFeedback(form) {
  (form.querySelector("[aria-invalid]:enabled") ?? form.querySelector("[data-answers]"))?.focus();
}
