// Sends keys to the agent on the page, in order. They are tied to its process and its question.

import { confirmed, newId, post } from "./actions.js";
import { isHeld, refresh } from "./live.js";
import { say } from "./say.js";

const NAMED = /^(Enter|Escape|Backspace|Delete|Home|End|Page(Up|Down)|Arrow\w+)$/;

const batches = [];
let isSending = false;

function press(key, tie) {
  const last = batches.at(-1);
  if (last?.keys && last.tie === tie) last.keys.push(key);
  else send({ tie, keys: [key] });
}

async function send(batch) {
  batches.push(batch);
  if (isSending) return;
  isSending = true;
  while (batches.length) {
    const { tie, ...input } = batches.shift();
    const { isDone, message } = await post("type", { ...JSON.parse(tie), ...input }, newId());
    refresh("agent");
    if (!isDone) stopTyping(message || "It does not read its input now, so later keys were not sent.");
  }
  isSending = false;
}

function stopTyping(why) {
  batches.length = 0; // The rest of a line means something else without its beginning.
  document.activeElement.blur();
  say(why, true);
}

function nameOf(event) {
  const isCharacter = [...event.key].length === 1;
  if (event.getModifierState("AltGraph")) return isCharacter ? event.key : null;
  if (event.metaKey || event.altKey) return null;
  if (!event.ctrlKey) return isCharacter || NAMED.test(event.key) ? event.key : null;
  const isForClipboard = event.key === "v" || (event.key === "c" && !getSelection().isCollapsed);
  return /^[a-z]$/.test(event.key) && !isForClipboard ? `Control+${event.key}` : null;
}

const hasJustAsked = (screen) => isHeld(screen) && JSON.parse(screen.dataset.typing).question;

document.addEventListener("keydown", async (event) => {
  const tie = event.target.dataset.typing;
  const key = tie && nameOf(event);
  if (!key) return;
  event.preventDefault();
  const asking = [...document.querySelectorAll("[data-press][data-confirm]")].find((it) => it.dataset.press === key);
  if (hasJustAsked(event.target)) {
    stopTyping("It has just asked something, so that key was not sent. Click the screen to go on.");
  } else if (!asking || (await confirmed(asking))) {
    press(key, tie);
  }
});

document.addEventListener("paste", ({ clipboardData }) => {
  const screen = document.activeElement;
  const text = clipboardData.getData("text/plain").replaceAll("\r\n", "\n");
  if (!screen.dataset.typing || !text) return;
  if (hasJustAsked(screen)) stopTyping("It has just asked something, so nothing was pasted.");
  else send({ tie: screen.dataset.typing, text });
});

document.addEventListener("click", async ({ target }) => {
  const tie = document.querySelector("[data-typing]")?.dataset.typing;
  const key = target.dataset.press;
  if (key && tie && !isHeld(target) && (await confirmed(target))) press(key, tie);
});
