// Starts the page, and adds to each part what only the browser knows.

import "./typing.js";
import { noteUnderWay, restore } from "./drafts.js";
import { follow } from "./live.js";

const filter = document.getElementById("filter");
const title = document.title;
const clock = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

function applyFilter(root) {
  const wanted = filter.value.toLowerCase().split(/\s+/);
  for (const row of root.querySelectorAll("[data-words]")) {
    const words = row.dataset.words.toLowerCase();
    row.hidden = !wanted.every((word) => words.includes(word));
  }
}

function prepare(content) {
  for (const time of content.querySelectorAll("time:not([datetime=''])")) {
    const at = new Date(time.dateTime);
    const day = at.toDateString() === new Date().toDateString() ? "" : `${calendar.format(at)} `;
    time.textContent = day + clock.format(at);
  }
  for (const run of content.querySelectorAll("[data-style]")) run.style.cssText = run.dataset.style;
  const count = content.querySelector("[data-count]")?.textContent;
  if (count !== undefined) document.title = count ? `(${count}) ${title}` : title;
  restore(content);
  noteUnderWay(content);
  if (filter) applyFilter(content);
}

filter?.addEventListener("input", () => {
  applyFilter(document);
  history.replaceState(null, "", `/fleet?find=${encodeURIComponent(filter.value)}`);
});

document.addEventListener("keydown", (event) => {
  if (filter && event.key === "/" && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});

follow(prepare);
