// The playground's alias selection. After the initial default, only the user changes it, whatever the gateway lists.
import { callGateway } from "./api.js";
import { getElementById, h, setChildren, setProperties } from "./dom.js";

let availableAliases = [];
/** Undefined until an alias is first listed. It can include aliases that are no longer available. */
let checkedAliases;

const listCheckboxes = () => [...getElementById("aliases").querySelectorAll("input")];

export const listTypedModels = () => getElementById("other-model").value.split(/[\s,]+/).filter(Boolean);
export const listSelectedModels = () => [...new Set([...(checkedAliases ?? []), ...listTypedModels()])];

export const getSelectionState = () => ({ checkedAliases, otherModel: getElementById("other-model").value });

export function restoreSelectionState(state) {
  checkedAliases = state.checkedAliases;
  getElementById("other-model").value = state.otherModel ?? "";
}

/** Fetch the current key's aliases and update their checkboxes, which are unchanged on failure. Resolves to the response. */
export async function refreshAliases() {
  const [modelsResponse, aliasesResponse] = await Promise.all([callGateway("/v1/models"), callGateway("/v1/decision-models")]);
  if (!modelsResponse.ok) return modelsResponse;
  if (!aliasesResponse.ok) return aliasesResponse;
  availableAliases = modelsResponse.body.data.map((model) => model.id);
  if (availableAliases.length) checkedAliases ??= availableAliases.slice(0, 1);
  showCheckboxes();
  const patterns = aliasesResponse.body.data.filter((alias) => alias.pattern).map((alias) => alias.id);
  setProperties(getElementById("other-model"), {
    hidden: !patterns.length && !listTypedModels().length,
    placeholder: patterns.length ? `Or a model name that matches ${patterns.join(", ")}` : "",
  });
  return modelsResponse;
}

function showCheckboxes() {
  const focusedAlias = listCheckboxes().find((checkbox) => checkbox === document.activeElement)?.value;
  setChildren(getElementById("aliases"), [...new Set([...availableAliases, ...(checkedAliases ?? [])])].map(renderCheckbox));
  listCheckboxes().find((checkbox) => checkbox.value === focusedAlias)?.focus({ preventScroll: true });
}

function renderCheckbox(alias) {
  const checkbox = setProperties(h("input"), { type: "checkbox", value: alias, checked: checkedAliases.includes(alias) });
  return availableAliases.includes(alias) ? h("label.chip", checkbox, alias) : h("label.chip.bad", checkbox, `${alias} (unavailable)`);
}

/** Return why the selection cannot be sent, or undefined if it can. */
export function validateSelection() {
  if (!listSelectedModels().length) return "Choose at least one alias.";
  const unavailableAlias = checkedAliases?.find((alias) => !availableAliases.includes(alias));
  return unavailableAlias && `The alias "${unavailableAlias}" was removed or renamed, or this key may not use it. Uncheck it to send.`;
}

getElementById("aliases").addEventListener("input", () => {
  checkedAliases = listCheckboxes().filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
});
