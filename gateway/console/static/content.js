// Renders a request's stored content for reading: messages by speaker, and other JSON as nested lists. It is always text.
import { h } from "./dom.js";

const MAX_DEPTH = 6;
const MAX_STRUCTURED_LENGTH = 100_000; // longer JSON would need too many elements

/** Parse JSON, keeping each number as raw JSON, so that a large integer is not rounded to a double. */
export const parseLosslessJson = (text) =>
  JSON.parse(text, (_key, value, { source } = {}) => (typeof value === "number" && source ? JSON.rawJSON(source) : value));

/** `json` is the content as JSON text. */
export function renderContent(json) {
  const content = parseLosslessJson(json);
  return renderValue(typeof content === "string" ? parseEmbeddedJson(content) : content, json.length > MAX_STRUCTURED_LENGTH ? MAX_DEPTH : 0);
}

/** Return the object or array that `text` encodes, or else `text`. Some dialects can send JSON only in a string. */
function parseEmbeddedJson(text) {
  try {
    return /^\s*[[{]/.test(text) ? parseLosslessJson(text) : text;
  } catch {
    return text;
  }
}

const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
const hasOnlyKeys = (value, ...keys) => Object.keys(value).every((key) => keys.includes(key));

function renderValue(value, depth) {
  if (typeof value === "string" && value) return h("p.text", value);
  if (!isContainer(value) || !Object.keys(value).length || depth >= MAX_DEPTH) return h("p.text", h("code", JSON.stringify(value, null, 2)));
  if (Array.isArray(value)) return h("ul.items", value.map((element) => h("li", renderValue(element, depth + 1))));
  if (typeof value.text === "string" && /^(\w+_)?text$/.test(value.type) && hasOnlyKeys(value, "type", "text")) return renderValue(value.text, depth);
  if (typeof value.role === "string" && "content" in value && (value.type ?? "message") === "message" && hasOnlyKeys(value, "type", "role", "content")) {
    return h("div.message", h("p.muted", value.role), renderValue(value.content, depth + 1));
  }
  return h("dl.fields", Object.entries(value).map(([name, field]) => h("div", h("dt", name), h("dd", renderValue(field, depth + 1)))));
}
