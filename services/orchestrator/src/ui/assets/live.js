// Keeps a page up to date, and sends its forms without leaving it. Every page works without this.

/** The server speaks every few seconds, so a stream that is quiet for this long is dead. */
const LONGEST_QUIET_MS = 10_000;
const RECONNECT_MS = 1_000;
const FETCH_DEADLINE_MS = 30_000;

const notice = document.getElementById("notice");
const offline = document.getElementById("offline");

/** @type {EventSource | undefined} */
let stream;
let reconnection = 0;
let isStale = false;
let isRefreshing = false;

/**
 * @param {Node} node
 * @returns {string | null}
 */
function idOf(node) {
  return node instanceof Element ? node.getAttribute("id") : null;
}

/**
 * Makes `shown` like `fresh`. Nodes are kept where they can be, and with them the focus, the
 * selection, what has been typed and what has been opened.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function merge(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }

  const unused = Array.from(shown.childNodes);
  const children = Array.from(fresh.childNodes).map((child) => {
    const index = unused.findIndex((old) => old.nodeName === child.nodeName && idOf(old) === idOf(child));
    const [kept] = index < 0 ? [] : unused.splice(index, 1);
    if (kept) merge(kept, child);
    return kept ?? child;
  });
  // Removing first spares most nodes a move, which would take the focus from them.
  for (const old of unused) old.remove();
  children.forEach((child, index) => {
    const occupant = shown.childNodes[index] ?? null;
    if (occupant !== child) shown.insertBefore(child, occupant);
  });
}

/**
 * @param {string} address
 * @param {RequestInit} [request]
 * @returns {Promise<{ ok: boolean, url: URL, page: Document }>}
 */
async function load(address, request) {
  const response = await fetch(address, { ...request, signal: AbortSignal.timeout(FETCH_DEADLINE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { ok: response.ok, url: new URL(response.url), page };
}

/** @returns {Promise<void>} */
async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    const loaded = await load(location.href).catch(() => undefined);
    const shown = document.getElementById("page");
    const fresh = loaded?.page.getElementById("page");
    offline?.toggleAttribute("hidden", Boolean(fresh));
    if (shown && fresh) merge(shown, fresh);
    else if (loaded?.url.pathname === "/ui/sign-in" && offline) {
      offline.textContent = "You are signed out. Reload the page to sign in.";
      delete document.body.dataset.events;
    }
  }
  isRefreshing = false;
}

/**
 * A hidden tab holds no stream, since a browser allows a host only a few connections.
 * @returns {void}
 */
function follow() {
  /** @type {(delay: number) => void} */
  const reconnectIn = (delay) => {
    clearTimeout(reconnection);
    reconnection = setTimeout(follow, delay);
  };
  stream?.close();
  const address = document.body.dataset.events;
  if (!address || document.hidden) return;
  stream = new EventSource(address);
  reconnectIn(LONGEST_QUIET_MS);
  stream.addEventListener("message", () => {
    reconnectIn(LONGEST_QUIET_MS);
    void refresh();
  });
  stream.addEventListener("error", () => {
    reconnectIn(RECONNECT_MS);
    void refresh();
  });
}

/**
 * @param {string} words
 * @param {boolean} isFailure
 * @returns {void}
 */
function tell(words, isFailure) {
  if (!notice) return;
  notice.textContent = words;
  notice.classList.toggle("bad", isFailure);
  for (const fade of notice.getAnimations()) fade.currentTime = 0;
}

/**
 * A refusal leaves the form as it was typed.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<void>}
 */
async function send(form, button) {
  const body = new URLSearchParams();
  for (const [name, value] of new FormData(form, button)) {
    if (typeof value === "string") body.append(name, value);
  }
  const answer = await load(form.action, { method: "POST", body }).catch(() => undefined);
  if (!answer?.ok) {
    const refusal = answer?.page.getElementById("refusal")?.textContent;
    tell(refusal ?? "Forge gave no answer. See whether it was done before you try again.", true);
  } else if (answer.url.pathname === location.pathname) {
    form.reset();
    tell(answer.page.getElementById("notice")?.textContent ?? "", false);
    await refresh();
  } else {
    location.assign(answer.url);
  }
}

/** @type {WeakSet<HTMLFormElement>} */
const sending = new WeakSet();

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.hasAttribute("data-in-place"))) return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  document.body.classList.add("sending");
  void send(form, event.submitter).finally(() => {
    sending.delete(form);
    document.body.classList.remove("sending");
  });
});

document.addEventListener("keydown", (event) => {
  const field = event.target;
  if (event.key === "Escape") document.querySelector(".confirm[open]")?.removeAttribute("open");
  if (event.key !== "Enter" || event.isComposing || !(field instanceof HTMLTextAreaElement)) return;
  if (event.ctrlKey || event.metaKey || (field.closest(".composer") && !event.shiftKey)) {
    event.preventDefault();
    field.form?.requestSubmit();
  }
});

// What was done is said once, and not again on a reload.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

document.addEventListener("visibilitychange", follow);
follow();
