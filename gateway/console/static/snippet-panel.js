// The playground's "Copy as code" panel: shows the form's request as code, or the reason that it cannot.
import { listSelectedModels, listTypedModels, validateSelection } from "./aliases.js";
import { getElementById, h, setProperties, setSelectOptions } from "./dom.js";
import { readForm } from "./form.js";
import { SNIPPET_BUILDERS, validateNumbers } from "./snippets.js";

const [clientSelect, modelSelect] = [getElementById("language"), getElementById("snippet-model")];

const buildSnippet = (form, options) => SNIPPET_BUILDERS[clientSelect.value](form, modelSelect.value, options);

function updateModelSelect() {
  const models = listSelectedModels();
  const isUnchanged = JSON.stringify(models) === JSON.stringify([...modelSelect.options].map((option) => option.value));
  if (!isUnchanged) setSelectOptions(modelSelect, models.map((model) => [model, model]), listTypedModels()[0] ?? models[0] ?? "");
  modelSelect.hidden = models.length < 2;
}

export function showSnippet() {
  updateModelSelect();
  const form = readForm();
  // JSON content is inserted verbatim, so a snippet of an invalid form would allow code injection.
  const error = form.errors[0]?.[1] ?? validateSelection() ?? validateNumbers(form, clientSelect.value);
  setProperties(getElementById("snippet-error"), { hidden: !error, textContent: error ?? "" });
  setProperties(getElementById("snippet"), { hidden: Boolean(error), textContent: error ? "" : buildSnippet(form, { omitImageData: true }) });
  setProperties(getElementById("copy"), { disabled: Boolean(error), textContent: "Copy" });
}

async function copySnippet() {
  const code = buildSnippet(readForm(), {});
  try {
    await navigator.clipboard.writeText(code);
    getElementById("copy").textContent = "Copied";
  } catch {
    // The Clipboard API needs a secure context (HTTPS or localhost) and the user's permission.
    getSelection().selectAllChildren(setProperties(getElementById("snippet"), { textContent: code }));
    getElementById("copy").textContent = "Selected";
  }
}

clientSelect.append(...Object.keys(SNIPPET_BUILDERS).map((name) => h("option", name)));
for (const select of [clientSelect, modelSelect]) select.addEventListener("change", showSnippet);
getElementById("copy").addEventListener("click", copySnippet);
