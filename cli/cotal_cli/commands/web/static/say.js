// Shows one message. A bad one stays until it is dismissed or replaced.

const SHOW_SUCCESS_MS = 5000;

const said = document.getElementById("said");
let hiding;

export function say(message, isBad) {
  clearTimeout(hiding);
  said.querySelector("p").textContent = message;
  said.classList.toggle("bad", isBad);
  said.hidden = !message;
  if (!isBad) hiding = setTimeout(() => (said.hidden = true), SHOW_SUCCESS_MS);
}

said.querySelector("button").addEventListener("click", () => (said.hidden = true));
