// Strings enter the page only as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The tone is "good", "middling", "bad" or none.
export const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);

export function say(target, text, isProblem = false) {
  target.textContent = target.title = text;
  target.classList.toggle("problem", isProblem);
}

export const timeOf = (text) => new Date(text).toLocaleTimeString([], { hour12: false });

// Runs the task now, and again after each pause while the page shows, until the signal aborts.
export async function repeat(task, pauseMs, signal) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await task();
    await new Promise((resume) => setTimeout(resume, pauseMs));
  }
}
