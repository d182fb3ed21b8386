// Converts the playground's form to a request in each dialect, and to sample code for each client.
import { gatewayUrl as url } from "./api.js";

/** JSON text that is emitted verbatim, because parsing would round its large integers. */
class RawJson {
  constructor(text) {
    this.text = text.trim();
  }
}

/** A string literal that consists of `prefix` and base64 data. */
class Base64Literal {
  constructor(prefix, base64) {
    Object.assign(this, { prefix, base64 });
  }
}

/** An image for TypeSafe's SDKs, which accept only their own image type. */
class TypesafeImage {
  constructor({ base64 }) {
    this.payload = new Base64Literal("", base64);
  }
}

/** Format `value` as JSON that is also a Python and JavaScript literal. Use a Map to preserve the order of numeric keys. */
function formatLiteral(value, options, indent = "") {
  if (typeof value === "string") return JSON.stringify(value);
  if (value instanceof RawJson) return options.isPython ? `json.loads(${JSON.stringify(value.text)})` : value.text;
  if (value instanceof Base64Literal) return `"${value.prefix}${options.omitImageData ? "…Copy includes the image…" : value.base64}"`;
  if (value instanceof TypesafeImage) {
    const text = formatLiteral(value.payload, options);
    return options.isPython ? `Image(base64.b64decode(${text}))` : `image(Buffer.from(${text}, "base64"))`;
  }
  const innerIndent = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Array.isArray(value)
    ? value.map((item) => formatLiteral(item, options, innerIndent))
    : [...(value instanceof Map ? value : Object.entries(value))].map(([key, item]) => `${JSON.stringify(key)}: ${formatLiteral(item, options, innerIndent)}`);
  const singleLine = items.join(", ");
  if (singleLine.length < 76 && !singleLine.includes("\n")) return open + singleLine + close;
  return `${open}\n${innerIndent}${items.join(`,\n${innerIndent}`)}\n${indent}${close}`;
}

const buildDataUrl = ({ type, base64 }) => new Base64Literal(`data:${type};base64,`, base64);
const buildState = ({ content, isJson }) => (isJson ? new RawJson(content) : content);
/** Return [part], or [] if the form has only images. */
const listContentParts = ({ content }, part) => (content.trim() ? [part] : []);

const isObject = (value) => value instanceof Object && !Array.isArray(value);

/** Return whether the content fits OpenAI's input_json part, which holds an object or an array of objects. */
const isJsonPart = ({ content, isJson }) => isJson && Boolean(content.trim()) && [JSON.parse(content)].flat().every(isObject);

function buildOpenaiRequest(form, model) {
  const buildQuestion = ({ name, type, instructions, options, levels }) => ({
    type: type === "noul" ? "predicate" : type,
    name,
    instructions,
    ...(options && { choices: options.map(([value, description]) => ({ value, ...(description && { description }) })) }),
    ...(levels && { levels: levels.map((label) => ({ label })) }),
  });
  const part = isJsonPart(form) ? { type: "input_json", data: buildState(form) } : { type: "input_text", text: form.content };
  const parts = [...listContentParts(form, part), ...form.images.map((image) => ({ type: "input_image", image_url: buildDataUrl(image) }))];
  const input = part.type === "input_json" || form.images.length ? [{ role: "user", content: parts }] : form.content;
  return { model, input, questions: form.questions.map(buildQuestion) };
}

export const buildOpenaiBody = (form, model) => formatLiteral(buildOpenaiRequest(form, model), {});

/** Return a request builder for a dialect whose questions are an object keyed by name. */
const createKeyedRequestBuilder = (buildContent) => (form, model) => {
  const buildQuestion = ({ name, type, instructions, options, levels }) => {
    const criteria = options ? new Map(options) : levels;
    return [name, { type, instructions, ...(criteria && { criteria }) }];
  };
  return { model, ...buildContent(form), questions: new Map(form.questions.map(buildQuestion)) };
};

const buildGeminiRequest = createKeyedRequestBuilder((form) => {
  const blocks = form.images.map(({ type, base64 }) => ({ type: "image", mime_type: type, data: new Base64Literal("", base64) }));
  return { input: blocks.length ? [...listContentParts(form, { type: "text", text: form.content }), ...blocks] : form.content };
});

const buildTypesafeRequest = createKeyedRequestBuilder((form) => {
  const assets = new Map(form.images.map((image, index) => [`<image${index + 1}>`, new TypesafeImage(image)]));
  return assets.size ? { state: [...listContentParts(form, buildState(form)), ...assets.keys()], assets } : { state: buildState(form) };
});

const buildOpenrouterRequest = createKeyedRequestBuilder((form) => {
  const items = form.images.map((image) => ({ type: "image_url", image_url: { url: buildDataUrl(image) } }));
  return { state: items.length ? [...listContentParts(form, buildState(form)), ...items] : buildState(form) };
});

const PYTHON_KEY_ARGUMENT = 'api_key=os.environ.get("PROBITY_API_KEY", "unused")';
const JAVASCRIPT_KEY_PROPERTY = 'apiKey: process.env.PROBITY_API_KEY ?? "unused"';

const createPythonSnippetBuilder = (buildRequest, imports, client, call) => (form, model, options) => {
  const text = formatLiteral(buildRequest(form, model), { ...options, isPython: true });
  const modules = [buildRequest === buildTypesafeRequest && form.images.length && "base64", text.includes("json.loads(") && "json", "os"].filter(Boolean);
  return `${modules.map((name) => `import ${name}\n`).join("")}${imports}\n\nclient = ${client}\nrequest = ${text}\nprint(${call}.answers)\n`;
};
const createJavascriptSnippetBuilder = (buildRequest, imports, client, call) => (form, model, options) =>
  `${imports};\n\nconst client = new ${client};\nconst request = ${formatLiteral(buildRequest(form, model), options)};\n` +
  `console.log((await ${call}).answers);\n`;

const JSON_STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d[\d.e+-]*)/gi;
const getSignificantDigits = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

/** Return an error message if the snippet for `client` would round a number in the form's JSON content. */
export function validateNumbers({ content, isJson }, client) {
  const [language, sdk] = client.split(": ");
  const isSentAsText = sdk === "Gemini" || (sdk === "OpenAI" && !isJsonPart({ content, isJson }));
  if (!isJson || language === "curl" || isSentAsText) return undefined;
  const isExact = (number) =>
    (language === "Python" && /^-?\d+$/.test(number)) || getSignificantDigits(number) === getSignificantDigits(String(Number(number)));
  const roundedNumber = [...content.matchAll(JSON_STRING_OR_NUMBER)].map((match) => match[1]).find((number) => number && !isExact(number));
  return roundedNumber && `${language} would round ${roundedNumber} to ${Number(roundedNumber)}. Put the number in quotes, or choose curl.`;
}

export const SNIPPET_BUILDERS = {
  curl: (form, model, options) =>
    `curl ${url}/v1/decisions -H "Authorization: Bearer $PROBITY_API_KEY" \\\n` +
    `  -H "Content-Type: application/json" --data-binary @- <<'JSON'\n${formatLiteral(buildOpenaiRequest(form, model), options)}\nJSON\n`,
  "Python: OpenAI": createPythonSnippetBuilder(
    buildOpenaiRequest,
    "from openai import OpenAI",
    `OpenAI(base_url="${url}/v1", ${PYTHON_KEY_ARGUMENT})`,
    "client.decisions.create(**request)",
  ),
  "Python: Gemini": createPythonSnippetBuilder(
    buildGeminiRequest,
    "from google import genai",
    `genai.Client(\n  ${PYTHON_KEY_ARGUMENT},\n  http_options={"base_url": "${url}"},\n)`,
    "client.decisions.create(**request)",
  ),
  "Python: TypeSafe": createPythonSnippetBuilder(
    buildTypesafeRequest,
    "from typesafe_sdk import Image, TypeSafeClient",
    `TypeSafeClient(\n  ${PYTHON_KEY_ARGUMENT},\n  base_url="${url}",\n)`,
    "client.system_one(**request)",
  ),
  "Python: OpenRouter": createPythonSnippetBuilder(
    buildOpenrouterRequest,
    "from openrouter import OpenRouter",
    `OpenRouter(${PYTHON_KEY_ARGUMENT})`,
    `client.alpha.decisions.create(**request, server_url="${url}")`,
  ),
  "JavaScript: OpenAI": createJavascriptSnippetBuilder(
    buildOpenaiRequest,
    'import OpenAI from "openai"',
    `OpenAI({ baseURL: "${url}/v1", ${JAVASCRIPT_KEY_PROPERTY} })`,
    "client.decisions.create(request)",
  ),
  "JavaScript: Gemini": createJavascriptSnippetBuilder(
    buildGeminiRequest,
    'import { GoogleGenAI } from "@google/genai"',
    `GoogleGenAI({\n  ${JAVASCRIPT_KEY_PROPERTY},\n  httpOptions: { baseUrl: "${url}" },\n})`,
    "client.decisions.create(request)",
  ),
  "JavaScript: TypeSafe": createJavascriptSnippetBuilder(
    buildTypesafeRequest,
    'import { TypeSafeClient, image } from "@typesafe-ai/sdk"',
    `TypeSafeClient({\n  ${JAVASCRIPT_KEY_PROPERTY},\n  baseURL: "${url}",\n})`,
    "client.systemOne(request)",
  ),
  "JavaScript: OpenRouter": createJavascriptSnippetBuilder(
    buildOpenrouterRequest,
    'import { OpenRouter } from "@openrouter/sdk"',
    `OpenRouter({ ${JAVASCRIPT_KEY_PROPERTY} })`,
    `client.alpha.decisions.create({ decisionsRequest: request }, { serverURL: "${url}" })`,
  ),
};
