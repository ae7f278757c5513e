// A form's front end. It shows the HTML that the kernel renders, and reports edits and clicks.

const SILENCE_MS = 3000;
const FOCUSABLE = "button, input, select, textarea, summary, .cm-content";

// What was typed and has not reached its kernel, by page. It outlives the form, so that if the
// kernel has gone, the next form in this tab can hand the text to the new one.
const unheard = (globalThis.kilnUnheard ??= new Map());

const isControl = (node) => node.matches?.(":is(input, textarea, select)[id^=kf-]");
const valueOf = (control) => (control.type === "checkbox" ? control.checked : control.value);
const keyOf = (node) =>
  [node.nodeName, node.id || node.dataset?.key || node.dataset?.action || node.className, node.dataset?.arg].join();

// Change `old` into `fresh` in place, so that focus, carets, scrolling and undo history stay.
function patch(old, fresh, unconfirmed) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(".kf-editor")) return patch(old.firstElementChild, fresh.firstElementChild, unconfirmed);
  const value = isControl(old) && valueOf(fresh);
  const ours = old.matches("details") && !fresh.hasAttribute("data-reveal") ? ["open"] : [];
  if (old.matches("textarea[data-language]")) ours.push("hidden", "style");
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const wanted = fresh.getAttribute(name);
    if (ours.includes(name) || old.getAttribute(name) === wanted) continue;
    if (wanted === null) old.removeAttribute(name);
    else old.setAttribute(name, wanted);
  }
  const typed = isControl(old) && valueOf(old);
  if (!old.matches("textarea")) patchChildren(old, fresh, unconfirmed);
  if (isControl(old)) {
    const keep = unconfirmed.has(old.name) || fresh.hasAttribute("data-withheld");
    const wanted = keep ? typed : value;
    if (valueOf(old) !== wanted) old[old.type === "checkbox" ? "checked" : "value"] = wanted;
  }
}

function patchChildren(old, fresh, unconfirmed) {
  const spare = new Map();
  for (const node of old.childNodes) {
    const key = keyOf(node);
    spare.get(key)?.push(node) ?? spare.set(key, [node]);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  // Moving an element takes its focus away, so text is what gives way.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (kept?.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) patch(kept, node, unconfirmed);
  }
}

// The button that a key stands for, unless the key is meant for a field or for the browser.
function shortcutFor({ key, target, ctrlKey, metaKey, altKey, repeat }) {
  if (ctrlKey || metaKey || altKey || isControl(target)) return;
  const pressed = key.length === 1 ? key.toLowerCase() : key;
  const buttons = [...(target.closest("[data-keys]")?.querySelectorAll("[aria-keyshortcuts]") ?? [])];
  const button = buttons.find((each) => each.getAttribute("aria-keyshortcuts").split(" ").includes(pressed));
  // A key that is held down may move, but must not label rows that nobody has read.
  return repeat && !button?.hasAttribute("data-repeats") ? undefined : button;
}

function notebookOf(element) {
  return globalThis.kilnHost?.notebooks?.find((panel) => panel.node.contains(element))?.content;
}

function insertCell(element, source) {
  const notebook = notebookOf(element);
  const index = notebook.widgets.findIndex((cell) => cell.node.contains(element)) + 1;
  notebook.model.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } });
  notebook.activeCellIndex = index;
  notebook.scrollToItem(index);
}

// Where the keyboard goes when its control has gone: to the first one that was around it.
function neighbour(ancestors) {
  const controls = ancestors.filter((node) => node.isConnected).flatMap((node) => [...node.querySelectorAll(FOCUSABLE)]);
  return controls.find((control) => control.offsetParent);
}

// Tab indents in an editor, but not after Escape, nor while it is only passing through the form.
function letTabThrough(root) {
  let passing = false;
  root.addEventListener("pointerdown", () => (passing = false));
  const onKey = (event) => {
    const inEditor = event.target.closest(".kf-editor");
    if (event.key === "Tab" && inEditor && passing) event.stopPropagation();
    else if (event.key !== "Shift") passing = event.key === (inEditor ? "Escape" : "Tab");
  };
  root.addEventListener("keydown", onKey, true);
}

async function render({ model, el }) {
  const kit = await borrowEditor();
  const root = el.appendChild(document.createElement("div"));
  root.className = "kiln kf tex2jax_ignore mathjax_ignore";
  root.tabIndex = -1;
  root.dataset.lmSuppressShortcuts = "true"; // Or Shift+Enter would run the notebook's cell.
  // That does not cover the notebook's one-key commands: on a button or a list, X would cut the cell.
  root.addEventListener("keydown", (event) => event.stopPropagation());
  letTabThrough(root);

  const view = Math.random().toString(36).slice(2);
  const editors = new Map();
  const unconfirmed = new Map(); // Each edited control, and the message that carries its edit.
  let edits = {};
  let sent = 0;
  let answered = 0;
  let acted = 0; // The last message with an action, until it is answered or the user types on.
  let timer;
  let wasMarked;
  let firstClicked;
  let silence;
  const pageId = () => root.firstElementChild?.dataset.key;
  const sayWaiting = () => root.toggleAttribute("data-waiting", true);

  function send(action = "", arg = "", stranded = []) {
    clearTimeout(timer);
    timer = undefined;
    const page = pageId();
    silence ??= setTimeout(sayWaiting, SILENCE_MS);
    sent += 1;
    if (action) acted = sent;
    try {
      model.send({ view, number: sent, page, edits, action, arg, stranded, in_notebook: !!notebookOf(root) });
      edits = {};
    } catch {
      sayWaiting(); // The kernel has gone.
    }
  }

  function show() {
    const { html, heard } = model.get("shown");
    for (const [name, number] of unconfirmed) {
      if (number <= heard[view]) unconfirmed.delete(name), delete unheard.get(pageId())?.edits[name];
    }
    if (heard[view] > answered) {
      answered = heard[view];
      clearTimeout(silence);
      silence = answered < sent ? setTimeout(sayWaiting, SILENCE_MS) : undefined;
      root.removeAttribute("data-waiting");
    }
    const hadFocus = root.contains(document.activeElement);
    const around = [];
    for (let node = document.activeElement; hadFocus && node !== root; node = node.parentNode) around.push(node);
    const place = () => root.firstElementChild?.dataset.place;
    const notice = () => root.querySelector(".kf-notices > :last-child");
    const [wasAt, wasTold] = [place(), notice()];
    const template = document.createElement("template");
    template.innerHTML = html;
    if (template.content.firstElementChild.dataset.key !== pageId()) {
      if (timer) send(); // The page that is leaving keeps its last keys.
      unheard.delete(pageId());
      edits = {};
      unconfirmed.clear();
    }
    patchChildren(root, template.content, unconfirmed);
    const marked = root.querySelector("pre .kiln-marked");
    if (marked && marked.textContent !== wasMarked) {
      const box = marked.closest("pre");
      reveal(box, marked.getBoundingClientRect().top - box.getBoundingClientRect().top + box.scrollTop);
    }
    wasMarked = marked?.textContent;

    for (const [area, editor] of editors) {
      if (!root.contains(area)) editors.delete(area), editor.dispose();
    }
    for (const area of root.querySelectorAll("textarea[data-language]")) {
      if (!editors.has(area)) editors.set(area, kit ? hostEditor(area, kit) : plainEditor(area));
      editors.get(area).sync();
    }
    const isAnswered = acted && heard[view] >= acted && !root.querySelector("[data-busy]");
    if (isAnswered) acted = 0;
    if (!hadFocus) return;
    let target = isAnswered && root.querySelector("[aria-invalid=true]:not([data-language])");
    if (notice() && notice() !== wasTold) {
      notice().scrollIntoView({ block: "nearest" });
      target ||= notice().querySelector(".kf-danger + button");
    }
    if (place() !== wasAt) target ||= root.querySelector("[data-first]") ?? root;
    if (!root.contains(document.activeElement)) target ||= neighbour(around) ?? root;
    if (target) (editors.get(target) ?? target).focus({ preventScroll: target === root });
  }

  root.addEventListener("input", ({ target }) => {
    if (!isControl(target)) return;
    acted = 0;
    edits[target.name] = valueOf(target);
    unconfirmed.set(target.name, sent + 1);
    timer ??= setTimeout(send, 40);
    const { about, kernel, project } = root.firstElementChild.dataset;
    const earlier = unheard.get(pageId())?.edits;
    if (about) unheard.set(pageId(), { about, kernel, project, edits: { ...earlier, ...edits } });
  });
  root.addEventListener("click", ({ target, detail }) => {
    const button = target.closest("[data-action]");
    // The second half of a double click is not meant for whatever has appeared under the pointer.
    const clicked = [pageId(), button?.dataset.action, button?.dataset.arg].join();
    if (detail > 1 && clicked !== firstClicked) return;
    firstClicked = clicked;
    if (button && button.ariaDisabled !== "true") send(button.dataset.action, button.dataset.arg);
  });
  const onKey = (event) => {
    const { key, target } = event;
    const action = target.closest("[data-submit]")?.dataset.submit;
    const shortcut = shortcutFor(event);
    if (shortcut) send(shortcut.dataset.action, shortcut.dataset.arg);
    else if (key === "Enter" && !event.isComposing && action && (event.shiftKey || target.matches("input"))) send(action);
    else if (key === "Escape" && target.closest(".kf-notices")) send("dismiss");
    else if (key === "s" && (event.ctrlKey || event.metaKey) && kit) kilnHost.commands.execute("docmanager:save");
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  root.addEventListener("keydown", onKey, true);
  const onMessage = (message) => message.view === view && insertCell(root, message.cell);
  model.on("msg:custom", onMessage);
  model.on("change:shown", show);
  show();
  const here = root.firstElementChild.dataset;
  const stranded = [...unheard].filter(
    ([, text]) => text.kernel !== here.kernel && text.project === here.project && Object.keys(text.edits).length,
  );
  for (const [id] of stranded) unheard.delete(id);
  if (stranded.length) send("", "", stranded.map(([, text]) => text));
  return () => {
    model.off("msg:custom", onMessage);
    model.off("change:shown", show);
    clearTimeout(silence);
    editors.forEach((editor) => editor.dispose());
  };
}

export default { render };
