// Lends kiln-nb's forms what only an extension can reach: the host's editor and its notebooks.
// JupyterLab loads an extension as a module-federation container, which is an object with `init`
// and `get`. Writing those two by hand spares the project node and a bundler.
(() => {
  let scope;

  async function load(name) {
    const versions = Object.values(scope[name]);
    const factory = await (versions.find((version) => version.loaded) ?? versions[0]).get();
    return factory();
  }

  async function get() {
    const [{ IEditorServices }, { INotebookTracker }] = await Promise.all(
      ["@jupyterlab/codeeditor", "@jupyterlab/notebook"].map(load),
    );
    const plugin = {
      id: "kiln-nb:host",
      description: "Lends the editor to kiln-nb's forms.",
      autoStart: true,
      requires: [IEditorServices],
      optional: [INotebookTracker],
      activate(app, editors, notebooks) {
        globalThis.kilnHost = { commands: app.commands, editors, notebooks, load };
      },
    };
    return () => ({ __esModule: true, default: plugin });
  }

  (window._JUPYTERLAB ??= {})["kiln-nb"] = { init: (shared) => void (scope = shared), get };
})();
