// Swaps <main> for a fresh one, keeping what the reader has opened, scrolled to or selected.
async function refresh() {
  const main = document.querySelector("main"), started = performance.now();
  if (!main.hasAttribute("data-changing")) return;
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href);
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("main"), { scrollX, scrollY } = window;
      const kept = [...main.querySelectorAll("[id]")].map(e => [e.id, e.open, e.scrollLeft]);
      const focused = document.activeElement.closest("[id]")?.id;
      main.replaceWith(fresh);
      for (const [id, open, left] of kept) {
        const twin = document.getElementById(id);
        if (twin) Object.assign(twin, { open, scrollLeft: left });
      }
      document.getElementById(focused)?.focus({ preventScroll: true });
      scrollTo(scrollX, scrollY);
      document.title = page.title;
      document.getElementById("stale").hidden = true;
    } catch {
      document.getElementById("stale").hidden = false;
    }
  }
  // A huge job is asked for less often, so that watching it does not slow the service.
  setTimeout(refresh, Math.max(1000, 10 * Math.min(performance.now() - started, 1500)));
}
setTimeout(refresh, 1000);
