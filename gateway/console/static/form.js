// The playground's form: parses and validates its fields, and persists them across a page reload.
import { parseCriteria } from "./criteria.js";
import { getElementById, h, setChildren, setProperties } from "./dom.js";

const CRITERIA_HINTS = { choice: "Options, one per line, as name or name: description", score: "Levels, one per line, lowest first" };
const QUESTION_FIELDS = ["name", "type", "instructions", "criteria"];
const MAX_IMAGE_BYTES = 16 * 2 ** 20;
const EXAMPLE_FORM = {
  content: "I was charged twice for the same invoice. Please refund the duplicate payment today.",
  format: "text",
  questions: [
    { name: "refund", type: "noul", instructions: "Do they want a refund of a payment?" },
    {
      name: "team",
      type: "choice",
      instructions: "Which team should take this?",
      criteria: "billing: An invoice or a refund\ntechnical: Bugs, or anything done twice\nsales: Plans and upgrades",
    },
    { name: "urgency", type: "score", instructions: "How urgent is it?", criteria: "Can wait\nNeeds a reply today\nBlocks their work" },
  ],
};

const getField = (row, name) => row.querySelector(`[name=${name}]`);
const listQuestionRows = () => [...getElementById("questions").children];
const readQuestionRow = (row) => Object.fromEntries(QUESTION_FIELDS.map((name) => [name, getField(row, name).value]));
const dispatchInputEvent = () => getElementById("request-form").dispatchEvent(new Event("input"));

let images = [];

/** Return {content, isJson, images, questions, errors}, where `errors` is a list of [field, message]. */
export function readForm() {
  const [content, isJson, errors, names] = [getElementById("content").value, getElementById("format").value === "json", [], new Set()];
  if (!content.trim() && !images.length) errors.push([getElementById("content"), "Write some content, or add an image."]);
  else if (isJson && content.trim() && validateJsonContent(content)) errors.push([getElementById("content"), validateJsonContent(content)]);
  const questions = listQuestionRows().map((row) => {
    const { type, instructions, criteria } = readQuestionRow(row);
    const name = readQuestionRow(row).name.trim();
    if (!name || names.has(name)) errors.push([getField(row, "name"), "Give each question its own name."]);
    names.add(name);
    if (!instructions.trim()) errors.push([getField(row, "instructions"), "Say what to ask."]);
    if (type === "noul") return { name, type, instructions };
    const { error, ...parsedCriteria } = parseCriteria(criteria, type);
    if (error) errors.push([getField(row, "criteria"), error]);
    return { name, type, instructions, ...parsedCriteria };
  });
  if (!questions.length) errors.push([getElementById("add-question"), "Add a question."]);
  return { content, isJson, images, questions, errors };
}

function validateJsonContent(text) {
  try {
    return JSON.parse(text) instanceof Object ? null : "JSON content must be an object or an array.";
  } catch (error) {
    return `This is not JSON: ${error.message}`;
  }
}

/** Show each [field, message] of `errors` below its field, replacing earlier errors. */
export function showErrors(errors) {
  for (const element of getElementById("request-form").querySelectorAll(".field-error")) element.remove();
  for (const element of getElementById("request-form").querySelectorAll("[aria-invalid]")) element.ariaInvalid = element.ariaDescription = null;
  for (const [field, message] of errors) {
    setProperties(field, { ariaInvalid: "true", ariaDescription: message });
    (field.closest(".row") ?? field).after(setProperties(h("p.field-error", message), { role: "alert" }));
  }
}

function addQuestion(values) {
  const row = getElementById("question").content.firstElementChild.cloneNode(true);
  for (const name of QUESTION_FIELDS) if (values[name]) getField(row, name).value = values[name];
  const updateCriteriaField = () => {
    const hint = CRITERIA_HINTS[getField(row, "type").value];
    setProperties(getField(row, "criteria"), { hidden: !hint, placeholder: hint, title: hint, ariaLabel: hint });
  };
  updateCriteriaField();
  getField(row, "type").addEventListener("change", updateCriteriaField);
  row.querySelector("button").addEventListener("click", () => {
    row.remove();
    getElementById("add-question").focus();
    dispatchInputEvent();
  });
  getElementById("questions").append(row);
  return row;
}

async function addImages() {
  const files = [...getElementById("images").files];
  getElementById("images").value = "";
  const isValidImage = (file) => file.type.startsWith("image/") && file.size <= MAX_IMAGE_BYTES;
  images = [...images, ...(await Promise.all(files.filter(isValidImage).map(readImage)))];
  showImages();
  showErrors(files.filter((file) => !isValidImage(file)).map((file) => [getElementById("images"), `${file.name} is not an image of up to 16 MiB.`]));
}

function readImage(file) {
  return new Promise((resolve, reject) => {
    const onload = ({ target }) => resolve({ name: file.name, type: file.type, base64: target.result.split(",")[1] });
    setProperties(new FileReader(), { onload, onerror: reject }).readAsDataURL(file);
  });
}

function showImages() {
  const createRemoveHandler = (image) => () => {
    images = images.filter((other) => other !== image);
    showImages();
  };
  const renderChip = (image) => h("span.chip", image.name, setProperties(h("button.quiet", "Remove"), { type: "button", ariaLabel: `Remove ${image.name}`, onclick: createRemoveHandler(image) }));
  setChildren(getElementById("image-list"), images.map(renderChip));
  dispatchInputEvent();
}

/** Save the form and `extraFields` for this tab. Does nothing if the browser denies access to sessionStorage. */
export function saveForm(extraFields) {
  const form = { content: getElementById("content").value, format: getElementById("format").value, questions: listQuestionRows().map(readQuestionRow) };
  try {
    sessionStorage.setItem("playground", JSON.stringify({ ...form, ...extraFields }));
  } catch {}
}

/** Populate the form from sessionStorage, and return the saved values, including `extraFields`. */
export function restoreForm() {
  let saved = EXAMPLE_FORM;
  try {
    saved = { ...EXAMPLE_FORM, ...JSON.parse(sessionStorage.getItem("playground")) };
  } catch {}
  getElementById("content").value = saved.content;
  getElementById("format").value = saved.format;
  saved.questions.forEach(addQuestion);
  return saved;
}

getElementById("images").addEventListener("change", addImages);
getElementById("add-question").addEventListener("click", () => {
  getField(addQuestion({}), "name").focus();
  dispatchInputEvent();
});
