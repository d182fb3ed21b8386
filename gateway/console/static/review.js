// The review page: one decision at a time to label, and each question's progress toward enough audits.
import { getCallerKey } from "./api.js";
import { renderMeter } from "./bars.js";
import { renderContent } from "./content.js";
import { buildPageUrl, getElementById, h, renderBadge, renderLink, renderName, setChildren, setProperties, setSelectOptions } from "./dom.js";
import { formatDecimal, formatInteger } from "./format.js";
import { formatShortcut, getShortcut, listOptions } from "./review-options.js";
import { ReviewSession } from "./review-session.js";

const MAX_DESCRIBED_OPTION_COUNT = 10;
const PRECISIONS = ["0.9", "0.95", "0.98", "0.99", "0.995"];
const DEFAULT_PRECISION = "0.98";
const UNAVAILABLE_MESSAGES = {
  no_journal: "The journal is disabled, so there are no decisions to review. Add journal: {content: true} to the config and restart.",
  no_content: "Review shows each decision's content, and no alias of this key stores it. Add journal: {content: true} to an alias, or content: true to the config's journal section.",
  alias_without_content: "This alias does not exist or does not store content. Add journal: {content: true} to it, or choose another alias.",
};
const NO_ITEM_MESSAGE = "No decision was found to review. Those with stored content have labels, were skipped or are with another reviewer. Decisions from before content: true was set cannot be reviewed.";

const controls = getElementById("review-controls").elements;
const itemElement = getElementById("review-item");

/** It outlives a visit to another page, so that undo still works after a look at a request. */
let session;
let renderedItem;

export const reviewPage = {
  refreshSeconds: 10,
  prepare(parameters) {
    if (session && !isSessionCurrent(parameters)) closeSession();
    const precision = parameters.get("precision") ?? DEFAULT_PRECISION;
    setSelectOptions(controls.precision, PRECISIONS.map((value) => [value, `${formatPrecision(value)} precision`]), precision);
  },
  render({ unavailable, aliases, alias, questions, precision, min_audit_count: minAuditCount }, parameters) {
    getElementById("review-controls").hidden = !aliases.length;
    setSelectOptions(controls.alias, aliases.map((name) => [name, name]), alias ?? parameters.get("alias") ?? "");
    if (unavailable) {
      closeSession();
      return h("p.empty", UNAVAILABLE_MESSAGES[unavailable]);
    }
    parameters.set("alias", alias); // the gateway's default, the busiest alias, could change between two polls
    const selectedQuestions = questions.filter(({ id }) => id === parameters.get("question"));
    if (!selectedQuestions.length) parameters.delete("question"); // it belongs to the previous alias
    history.replaceState(null, "", buildPageUrl("review", Object.fromEntries(parameters)));
    setSelectOptions(controls.question, [["", "Every question"], ...questions.map(({ id, title }) => [id, title])], parameters.get("question"));
    if (!session || !isSessionCurrent(parameters)) {
      closeSession();
      session = new ReviewSession(getScope(parameters), getCallerKey(), showSession);
    }
    return questions.length > 0 && renderProgress(selectedQuestions.length ? selectedQuestions : questions, precision, minAuditCount);
  },
};

const getScope = (parameters) => ({ alias: parameters.get("alias"), question: parameters.get("question") ?? "" });
const formatPrecision = (precision) => `${Number((100 * precision).toFixed(4))}%`;

function isSessionCurrent(parameters) {
  const { alias, question } = getScope(parameters);
  return session.key === getCallerKey() && (!alias || (alias === session.scope.alias && question === session.scope.question));
}

function closeSession() {
  session?.close();
  session = renderedItem = undefined;
  getElementById("review-session").hidden = true;
  setChildren(itemElement);
}

function renderQuestionProgress({ title, audit_count: auditCount, required_count: requiredCount, is_sufficient: isSufficient }) {
  const count = formatInteger(auditCount);
  const pendingStatus = requiredCount ? h("span", `${count} of about ${formatInteger(requiredCount)}`) : h("span.warn", `${count}, too many errors`);
  return h("div.bar.top", renderName(title), isSufficient ? h("span.good", `${count}, enough`) : pendingStatus, renderMeter(auditCount / (requiredCount ?? auditCount)));
}

function renderProgress(questions, precision, minAuditCount) {
  return h(
    "section.card.review-progress",
    h("h2", `Audits toward ${formatPrecision(precision)} precision`),
    h("div.answers", questions.map(renderQuestionProgress)),
    h(
      "p.muted",
      "About half of the decisions here are random audits, and the model was uncertain of the rest. ",
      `A threshold needs at least ${formatInteger(minAuditCount)} audits that pass it, and more if any is wrong. `,
      h("code", "probity journal accuracy --precision"),
      " certifies it for each model version.",
    ),
  );
}

function showSession() {
  const { item, failure, notice, history, labelCount } = session;
  getElementById("review-session").hidden = false;
  setChildren(getElementById("review-failure"), failure?.message ?? notice, failure && renderActionButton("Retry", "Enter", () => session.retry()));
  setChildren(getElementById("review-previous"), history.length ? renderPreviousItem(history.at(-1)) : "The model's answer appears here after you label.");
  getElementById("review-count").textContent = `${formatInteger(labelCount)} labelled`;
  getElementById("review-undo").disabled = !history.length;
  getElementById("review-skip").disabled = !item;
  if (item !== renderedItem) showItem(item);
  itemElement.ariaBusy = Boolean(item) && !session.acceptsAnswer;
  for (const button of itemElement.querySelectorAll(".option")) button.classList.toggle("unsaved", button.value === String(failure?.answerIndex));
}

function showItem(item) {
  renderedItem = item;
  if (!item) return setChildren(itemElement, item === null && h("div.empty", h("p", NO_ITEM_MESSAGE), renderActionButton("Look again", "Enter", () => session.retry())));
  const contentElement = setProperties(h("div.review-content", renderContent(item.content)), { tabIndex: 0, role: "region", ariaLabel: "Content" });
  setChildren(
    itemElement,
    h("section.card", h("h2.muted", "Content"), item.has_media && h("p.notice", "This request had images or other media, which the journal does not store."), contentElement),
    renderQuestion(item.question),
  );
  // The focus leaves any input, so that shortcuts work, and the arrow keys scroll the content.
  contentElement.focus({ preventScroll: true });
  if (contentElement.getBoundingClientRect().top < document.querySelector("header").offsetHeight) getElementById("review-session").scrollIntoView();
}

function renderQuestion(question) {
  const options = listOptions(question);
  const hasManyOptions = options.length > MAX_DESCRIBED_OPTION_COUNT;
  const buttons = options.map(renderOptionButton);
  return h(
    `section.card.review-question${hasManyOptions ? ".many" : ""}`,
    h("h2.muted", [question.name, question.type].filter(Boolean).join(" · ")),
    setProperties(h("p.text.instructions", question.instructions), { tabIndex: 0, hidden: !question.instructions }),
    hasManyOptions && renderOptionFilter(buttons),
    h("div.options", buttons),
  );
}

function renderOptionButton({ index, text, description, shortcut }) {
  const words = text.split(/(?<=_)/).flatMap((word) => [word, h("wbr")]); // so that a snake_case name wraps between words
  const button = h("button.option", shortcut && h("kbd", formatShortcut(shortcut)), h("span", words, description && h("span.muted", description)));
  return setProperties(button, { value: index, title: description ?? "", shortcut, onclick: () => session.label(index) });
}

/** Render the input that hides the `buttons` that do not contain its text. Enter chooses the only one that remains. */
function renderOptionFilter(buttons) {
  const input = setProperties(h("input"), { id: "option-filter", type: "search", placeholder: "Press / to filter, then Enter", ariaLabel: "Filter the options", autocomplete: "off" });
  input.oninput = () => buttons.forEach((button) => (button.hidden = !button.lastChild.textContent.toLowerCase().includes(input.value.toLowerCase())));
  input.onkeydown = ({ key, repeat, isComposing }) => {
    const matches = buttons.filter((button) => !button.hidden);
    if (key === "Escape" || (key === "Enter" && matches.length > 1)) input.blur();
    else if (key === "Enter" && !repeat && !isComposing) matches[0]?.click();
  };
  return input;
}

function renderPreviousItem({ item, answerIndex, modelAnswer }) {
  if (!modelAnswer) return "You skipped the previous decision.";
  const { request_id: id, model, answer_index: modelIndex, probability } = modelAnswer;
  const renderOption = (index) => h("strong", renderName(listOptions(item.question).find((option) => option.index === index).text));
  return [
    h("span", "Previous:"),
    modelIndex === answerIndex ? renderBadge("good", "agrees") : renderBadge("bad", "differs"),
    h("span", "You said ", renderOption(answerIndex), "."),
    h("span", renderName(model), " said ", renderOption(modelIndex), ` at ${formatDecimal(probability)}.`),
    renderLink("request", { id }, "Open the request"),
  ];
}

const renderActionButton = (text, key, onclick) => setProperties(h("button", `${text} `, h("kbd", key)), { onclick });

function findKeyAction(event) {
  const shortcut = getShortcut(event);
  const optionButton = [...itemElement.querySelectorAll(".option")].find((button) => button.shortcut === shortcut);
  const actions = {
    ArrowRight: () => session.skip(),
    ArrowLeft: () => session.undo(),
    Backspace: () => session.undo(),
    "/": () => getElementById("option-filter")?.focus(),
    Enter: !event.target.matches("a, button") && (() => session.retry()),
  };
  return optionButton ? () => optionButton.click() : actions[event.key];
}

document.addEventListener("keydown", (event) => {
  if (!session || getElementById("review-page").hidden || event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = findKeyAction(event);
  // A held Enter would otherwise click the focused button repeatedly.
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault();
  if (action && !event.repeat) action();
});
getElementById("review-undo").addEventListener("click", () => session.undo());
getElementById("review-skip").addEventListener("click", () => session.skip());
addEventListener("pagehide", closeSession);
addEventListener("pageshow", (event) => event.persisted && dispatchEvent(new Event("hashchange")));
