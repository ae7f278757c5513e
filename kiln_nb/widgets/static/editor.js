// Code editors. The kernel sends a <textarea>; where the host lends its editor, that stands in.

async function borrowEditor() {
  const host = globalThis.kilnHost;
  if (!host) return null;
  const names = ["@jupyterlab/codeeditor", "@codemirror/view", "@codemirror/state", "@codemirror/commands"];
  try {
    return Object.assign({ services: host.editors }, ...(await Promise.all(names.map(host.load))));
  } catch (error) {
    console.warn("kiln-nb: using plain text areas, as the host's editor did not load.", error);
    return null;
  }
}

// Scroll a box, and not the notebook, so that what lies `top` pixels down in it can be seen.
function reveal(box, top) {
  const isSeen = top >= box.scrollTop && top + 40 <= box.scrollTop + box.clientHeight;
  if (!isSeen) box.scrollTop = top - box.clientHeight / 2;
}

function hostEditor(area, kit) {
  const { CodeEditor, Decoration, EditorView, Prec, StateEffect, StateField, keymap } = kit;
  const markLine = StateEffect.define();
  const red = Decoration.line({ class: "kf-failed-line" });
  const marks = StateField.define({
    create: () => Decoration.none,
    update(shown, { effects, changes, state: { doc } }) {
      const line = effects.find((effect) => effect.is(markLine))?.value;
      if (line === undefined) return shown.map(changes);
      return Decoration.set(line >= 1 && line <= doc.lines ? [red.range(doc.line(line).from)] : []);
    },
    provide: (field) => EditorView.decorations.from(field),
  });
  const model = new CodeEditor.Model({ mimeType: area.dataset.language });
  const text = model.sharedModel;
  text.setSource(area.value);
  text.clearUndoHistory();
  const editor = kit.services.factoryService.newDocumentEditor({
    host: area.parentNode.appendChild(document.createElement("div")),
    model,
    config: { lineNumbers: true, lineWrap: false, scrollPastEnd: false, tabFocusable: true },
    extensions: [
      marks,
      EditorView.contentAttributes.of({ "aria-label": area.ariaLabel }),
      Prec.high(
        keymap.of([
          kit.indentWithTab,
          { key: "Enter", run: kit.insertNewlineAndIndent },
          { key: "Mod-z", run: () => (editor.undo(), true) },
          { key: "Mod-Shift-z", run: () => (editor.redo(), true) },
          { key: "Mod-y", run: () => (editor.redo(), true) },
          { key: "Mod-/", run: kit.toggleComment },
        ]),
      ),
    ],
  });
  area.hidden = true;
  text.changed.connect(() => {
    if (area.value === text.getSource()) return;
    area.value = text.getSource();
    area.dispatchEvent(new Event("input", { bubbles: true }));
  });
  let marked = 0;
  return {
    sync() {
      if (area.value !== text.getSource()) text.setSource(area.value);
      const line = Number(area.dataset.line);
      if (line === marked) return;
      editor.editor.dispatch({ effects: markLine.of((marked = line)) });
      const { doc } = editor.editor.state;
      if (line >= 1 && line <= doc.lines) {
        editor.editor.requestMeasure({
          read: (view) => view.lineBlockAt(doc.line(line).from).top,
          write: (top, view) => reveal(view.scrollDOM, top),
        });
      }
    },
    focus: () => editor.focus(),
    dispose: () => (editor.dispose(), model.dispose()),
  };
}

function plainEditor(area) {
  area.addEventListener("keydown", (event) => {
    const plain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    const line = area.value.slice(0, area.selectionStart).split("\n").pop();
    const indent = line.match(/^ */)[0] + (line.endsWith(":") ? "    " : "");
    const typed = { Tab: "    ", Enter: `\n${indent}` }[event.key];
    if (!plain || !typed) return;
    event.preventDefault();
    document.execCommand("insertText", false, typed); // Unlike setRangeText, this can be undone.
  });
  return {
    sync() {
      const { line } = area.dataset;
      if (line === area.style.getPropertyValue("--line")) return;
      area.style.setProperty("--line", line);
      if (line > 0) reveal(area, (line - 1) * parseFloat(getComputedStyle(area).lineHeight));
    },
    focus: () => area.focus(),
    dispose() {},
  };
}
