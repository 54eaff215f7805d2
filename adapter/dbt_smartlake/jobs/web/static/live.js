// Keeps the parts marked data-live current. The server renders them; without this script, reload the page.
const parts = (page) => [...page.querySelectorAll("[data-live]")];
const shown = new Map(parts(document).map((part) => [part.id, part.outerHTML]));
const toggled = new Set();

document.addEventListener("click", (event) => {
  const summary = event.target.closest("summary");
  if (summary) toggled.add(summary.parentElement.id);
});

// A narrow screen shows each cell under its column's name.
function label(root) {
  for (const table of root.querySelectorAll("table")) {
    const names = [...table.querySelectorAll("th")].map((th) => (th.querySelector(".unseen") ? "" : th.textContent));
    for (const cell of table.querySelectorAll("td")) {
      if (names[cell.cellIndex] && !cell.hasAttribute("colspan")) cell.dataset.label = names[cell.cellIndex];
      cell.classList.toggle("empty", !cell.children.length && !cell.textContent.trim());
    }
    table.classList.add("labelled");
  }
}

// The keyboard stays on its control. If that is gone, it goes to the part, and never to another button.
function refocus(focused, twins, fresh) {
  const next = alike(fresh, focused)[twins.indexOf(focused)];
  if (!next) fresh.tabIndex = -1;
  (next ?? fresh).focus({ preventScroll: true });
}

function alike(part, control) {
  const name = (each) => each.getAttribute("href") ?? each.form?.getAttribute("action") ?? each.tagName;
  return [...part.querySelectorAll("a, button, summary, [tabindex]")].filter((each) => name(each) === name(control));
}

function swap(fresh) {
  const old = document.getElementById(fresh.id);
  const selection = getSelection();
  if (!old || shown.get(fresh.id) === fresh.outerHTML) return;
  // Not under a finger that is clicking, or text that is being copied.
  if (old.matches(":active") || (!selection.isCollapsed && selection.containsNode(old, true))) return;
  shown.set(fresh.id, fresh.outerHTML);
  if (old.open || toggled.has(fresh.id)) fresh.open = old.open;
  // A log scrolls from its end, where scrollTop is 0. One that was scrolled up stays on its line.
  const before = old.querySelector(".log");
  const line = before && before.scrollTop < -5 ? before.scrollHeight + before.scrollTop : null;
  const focused = old.contains(document.activeElement) && document.activeElement;
  const twins = focused && alike(old, focused);
  label(fresh);
  old.replaceWith(fresh);
  if (focused) refocus(focused, twins, fresh);
  const after = fresh.querySelector(".log");
  if (after && line !== null) after.scrollTop = line - after.scrollHeight;
}

async function refresh() {
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    if (response?.status === 401) return location.reload();
    const text = response?.ok && (await response.text().catch(() => null));
    document.getElementById("offline").hidden = Boolean(text);
    if (text) parts(new DOMParser().parseFromString(text, "text/html")).forEach(swap);
  }
  setTimeout(refresh, 2000);
}

label(document);
if (shown.size) setTimeout(refresh, 1000);
