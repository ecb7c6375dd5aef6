// A scrolling grid of any length. It holds only the visible rows, and fetches pages as it scrolls.
import { coalesceCalls, createElement } from "./requests.js";

const VISIBLE_ROW_COUNT = 12;
const PAGE_SIZE = 100;
const ROW_PIXELS = 28;
const MAX_SCROLL_PIXELS = 8e6; // browsers limit the height of an element

export class Grid {
  #page = null;
  #order = {};

  // `fetchPage` takes the fields of the request. With `hasCheckboxes`, a row can be excluded.
  constructor(root, fetchPage, { hasCheckboxes = false } = {}) {
    Object.assign(this, { root, fetchPage, viewport: root.querySelector(".viewport") });
    this.rowCount = Number(root.dataset.rowCount);
    this.visibleCount = Math.min(this.rowCount, VISIBLE_ROW_COUNT);
    this.scrollRange = Math.min((this.rowCount - this.visibleCount) * ROW_PIXELS, MAX_SCROLL_PIXELS);
    this.render = coalesceCalls(() => this.#renderRows());
    this.#createRows(hasCheckboxes);
    this.viewport.addEventListener("scroll", this.render);
    root.addEventListener("click", ({ target }) => target.matches(".sort") && this.#sortBy(target));
    this.render();
  }

  reload() {
    this.#page = null;
    this.render();
  }

  #createRows(hasCheckboxes) {
    const table = this.root.querySelector("table");
    const headers = [...table.rows[0].cells].slice(1);
    for (let index = 0; index < this.visibleCount; index++) {
      const row = table.tBodies[0].insertRow();
      const label = row.appendChild(createElement("th", { scope: "row" })).appendChild(createElement("label"));
      label.append(...(hasCheckboxes ? [createElement("input", { type: "checkbox" })] : []), createElement("span"));
      for (const header of headers) row.insertCell().className = header.classList[1];
    }
    // The table sticks to the top of a track that is as much taller as the other rows would be.
    new ResizeObserver(() => {
      table.parentElement.style.height = `${table.offsetHeight + this.scrollRange}px`;
      this.viewport.style.height = `${table.offsetHeight + this.viewport.offsetHeight - this.viewport.clientHeight}px`;
    }).observe(table);
  }

  // Cycle through ascending order, descending order and the order of the file.
  #sortBy(button) {
    const header = button.closest("th");
    const direction = { null: "ascending", ascending: "descending" }[header.ariaSort] ?? null;
    for (const cell of header.parentElement.cells) cell.ariaSort = cell === header ? direction : null;
    this.#order = direction ? { sort: button.value, descending: direction === "descending" ? "true" : "" } : {};
    this.viewport.scrollTop = 0;
    this.reload();
  }

  async #renderRows() {
    const fraction = Math.min(Math.max(this.viewport.scrollTop / this.scrollRange || 0, 0), 1);
    const first = Math.round(fraction * (this.rowCount - this.visibleCount));
    const offset = first - this.#page?.start;
    if (!(offset >= 0 && offset + this.visibleCount <= PAGE_SIZE)) {
      const start = Math.max(first - (PAGE_SIZE - VISIBLE_ROW_COUNT) / 2, 0);
      const pending = (this.#page = { start, rows: [] });
      Object.assign(pending, await this.fetchPage({ start, count: PAGE_SIZE, ...this.#order }));
      if (pending !== this.#page) return; // it was reloaded meanwhile
    }
    const { start, rows, left_out_count: leftOutCount } = this.#page;
    rows.slice(first - start, first - start + this.visibleCount).forEach((row, index) => this.#fillRow(index, row));
    const [from, to, total] = [first + 1, first + this.visibleCount, this.rowCount].map((count) => count.toLocaleString("en"));
    const leftOut = leftOutCount ? ` ${leftOutCount.toLocaleString("en")} left out.` : "";
    this.root.querySelector(".position").textContent = `Rows ${from} to ${to} of ${total}.${leftOut}`;
  }

  #fillRow(index, { number, cells, marks }) {
    const row = this.root.querySelector("tbody").rows[index];
    const [header, ...cellElements] = row.cells;
    row.className = marks.join(" ");
    header.querySelector("span").textContent = number;
    const checkbox = { value: number, checked: !marks.includes("excluded"), ariaLabel: `Use row ${number}` };
    Object.assign(header.querySelector("input") ?? {}, checkbox);
    cellElements.forEach((cell, column) => (cell.textContent = cell.title = cells[column] ?? ""));
  }
}
