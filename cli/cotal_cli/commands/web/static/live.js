// Keeps each part of the page up to date, and says so whenever one is not.

import { showOrphan } from "./drafts.js";
import { morph } from "./morph.js";
import { request } from "./request.js";

const LATE_MS = 6000;
const HOLD_MS = 600;
const NOT_LOGGED_IN = "You are not logged in. Open the address that `cotal web` printed when it last started.";

const parts = [];
const holds = new WeakMap();

// Ignore taps in the element for a moment, since they were aimed at what it showed before.
export function hold(element) {
  element.setAttribute("aria-disabled", "true");
  clearTimeout(holds.get(element));
  holds.set(element, setTimeout(() => element.removeAttribute("aria-disabled"), HOLD_MS));
}

export const isHeld = (element) => element.closest("[aria-disabled=true]") !== null;

const answerable = (element) =>
  [...element.querySelectorAll("[data-answerable]")].map((card) => card.dataset.key).join("\n");

class Part {
  constructor(element, prepare) {
    Object.assign(this, { element, prepare, tag: "", problem: "", shownAt: 0, askedAt: Date.now() });
  }

  async follow() {
    while (true) {
      const woken = new Promise((resolve) => (this.wake = resolve));
      if (!document.hidden) await this.refresh();
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, this.everyMs))]);
    }
  }

  get everyMs() {
    return Math.max(Number(this.element.dataset.every), this.problem ? 1000 : 0);
  }

  get isLate() {
    return Date.now() - (this.shownAt || this.askedAt) > this.everyMs + LATE_MS;
  }

  async refresh() {
    try {
      const response = await request(this.element.dataset.live, { headers: { "If-None-Match": this.tag } });
      const text = await response.text();
      if (response.ok) this.show(text, response.headers.get("ETag") ?? "");
      if (response.ok || response.status === 304) {
        Object.assign(this, { problem: "", shownAt: Date.now() });
      } else if (response.status === 401) {
        this.problem = NOT_LOGGED_IN;
      } else {
        const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
        this.problem = isOurs ? text : `The console does not answer (HTTP ${response.status}).`;
      }
    } catch {
      this.problem = "The console does not answer.";
    }
    showStaleness();
  }

  show(html, tag) {
    const template = document.createElement("template");
    template.innerHTML = html;
    this.prepare(template.content);
    const before = answerable(this.element);
    morph(this.element, template.content);
    if (this.shownAt && answerable(this.element) !== before) {
      hold(this.element);
      // On a phone, an agent's question would appear above the part of its page that is in view.
      if (!document.activeElement.value) this.element.querySelector("#agent > .asks")?.scrollIntoView({ block: "nearest" });
    }
    this.tag = tag;
    showOrphan();
  }
}

function showStaleness() {
  const stale = parts.find((part) => part.problem) ?? parts.find((part) => part.isLate);
  const banner = document.getElementById("stale");
  const since = stale?.shownAt ? `Stale since ${new Date(stale.shownAt).toLocaleTimeString()}: ` : "";
  const text = stale ? since + (stale.problem || "waiting for an answer.") : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !stale;
}

export function refresh(onlyId) {
  for (const part of parts) if (!onlyId || part.element.id === onlyId) part.wake();
}

// `prepare` gets each part's new content before it is shown.
export function follow(prepare) {
  for (const element of document.querySelectorAll("[data-live]")) parts.push(new Part(element, prepare));
  for (const part of parts) part.follow();
  setInterval(showStaleness, 1000);
  document.addEventListener("visibilitychange", () => {
    showStaleness();
    refresh();
  });
}
