// Keeps what someone has written until it is sent, whatever becomes of the field or the page.

import { say } from "./say.js";

const stored = (field) => `draft ${field.dataset.draft}`;
let beingWritten = null;

export function save(field) {
  if (!field.dataset.draft) return;
  if (field.value) sessionStorage.setItem(stored(field), field.value);
  else sessionStorage.removeItem(stored(field));
}

export function restore(content) {
  for (const field of content.querySelectorAll("[data-draft]")) {
    field.value = sessionStorage.getItem(stored(field)) ?? "";
  }
}

// A field goes with its card, as when someone else reads the mail that it would have answered.
export function showOrphan() {
  if (!beingWritten || beingWritten.isConnected || beingWritten.form?.isSending) return;
  if (beingWritten.value) say(`What this was for has gone, so it was not sent:\n${beingWritten.value}`, true);
  beingWritten = null;
}

// The console forgets the actions that are under way when it ends, so the browser notes them too.
export function noteUnderWay(content) {
  const run = content.querySelector("[data-run]")?.dataset.run;
  if (!run) return;
  const before = JSON.parse(localStorage.getItem("under way"));
  if (before?.actions.length && before.run !== run) {
    say(`The console was restarted, so the outcome is unknown:\n${before.actions.join("\n\n")}`, true);
  }
  const actions = [...content.querySelectorAll("[data-under-way]")].map((it) => it.dataset.underWay);
  localStorage.setItem("under way", JSON.stringify({ run, actions }));
}

document.addEventListener("input", ({ target }) => {
  save(target);
  if (target.form) beingWritten = target;
});
