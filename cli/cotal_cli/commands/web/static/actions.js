// Sends what a button asks for, and says how it went.

import { save } from "./drafts.js";
import { hold, isHeld, refresh } from "./live.js";
import { request } from "./request.js";
import { say } from "./say.js";

const dialog = document.getElementById("confirm");
const underWay = new Set();
// If the last request got no answer, a repeat has the same `once`, so that it cannot act twice.
let unanswered = null;

export const newId = () =>
  [...crypto.getRandomValues(new Uint32Array(4))].map((number) => number.toString(36)).join("-");

// Return the answer's `message`, and whether the action is done or goes on in the console.
export async function post(action, fields, once) {
  try {
    const body = JSON.stringify({ ...fields, once });
    const response = await request(`/actions/${action}`, { method: "POST", body });
    if (response.status === 401) return { isTaken: false, message: "You are not logged in." };
    const { message } = await response.json();
    return { isTaken: response.ok, isDone: response.status === 200, message };
  } catch {
    const message = "The console did not answer, so this may or may not have happened.";
    return { isTaken: false, isUnknown: true, message };
  }
}

// Ask first, if the button has a question. Going back is the default.
export function confirmed(button) {
  if (!button.dataset.confirm) return true;
  const [back, ahead] = dialog.querySelectorAll("button");
  dialog.querySelector("p").textContent = button.dataset.confirm;
  ahead.textContent = button.textContent;
  back.onclick = () => isHeld(back) || dialog.close("");
  ahead.onclick = () => isHeld(ahead) || dialog.close("yes");
  dialog.returnValue = "";
  dialog.showModal();
  hold(dialog);
  return new Promise((resolve) => {
    dialog.onclose = () => {
      hold(document.querySelector("main"));
      resolve(dialog.returnValue === "yes");
    };
  });
}

async function act(button, form) {
  if (isHeld(button)) return;
  // The fields are read now, because the page may change while the dialog is open.
  const action = button.dataset.action;
  const typed = form ? Object.fromEntries(new FormData(form)) : {};
  const fields = { ...JSON.parse(button.dataset.fields), ...typed };
  const what = JSON.stringify([action, fields]);
  if (underWay.has(what)) return;
  underWay.add(what);
  if (await confirmed(button)) await send(what, action, fields, button, typed);
  underWay.delete(what);
  document.body.classList.toggle("busy", underWay.size > 0);
}

async function send(what, action, fields, button, typed) {
  const form = button.form;
  const place = form ?? button.closest("[data-live]");
  const once = unanswered?.what === what ? unanswered.once : newId();
  document.body.classList.add("busy");
  if (form) form.isSending = true;
  const { isTaken, isUnknown, message } = await post(action, fields, once);
  if (form) form.isSending = false;
  unanswered = isUnknown ? { what, once } : null;
  refresh();
  say(message, !isTaken);
  if (!isTaken) return;
  if (place) hold(place);
  for (const [name, text] of Object.entries(typed)) {
    const field = form.elements[name];
    if (field.value.startsWith(text)) field.value = field.value.slice(text.length);
    save(field);
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[type=button][data-action]");
  if (button) act(button, null);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  act(event.submitter, event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form.querySelector("[type=submit]").click();
  }
});
