// Reads one JSON job per line, sends its request with the JavaScript client that it names, and prints the result or error.
import { createInterface } from "node:readline";
import { createGateway } from "@ai-sdk/gateway";
import { createGoogle } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { createPerplexity } from "@ai-sdk/perplexity";
import { createTypeSafeAi } from "@ai-sdk/typesafe-ai";
import { GoogleGenAI } from "@google/genai";
import { createOpenRouter } from "@openrouter/ai-sdk-provider";
import { OpenRouter } from "@openrouter/sdk";
import { TypeSafeClient, image } from "@typesafe-ai/sdk";
import { experimental_decide } from "ai";
import OpenAI from "openai";

// Without this guard, a client with no base URL would call its real provider.
const realFetch = globalThis.fetch;
globalThis.fetch = (input, init) => {
  if (new URL(input.url ?? input).hostname !== "127.0.0.1") throw new Error("the request host is not 127.0.0.1");
  return realFetch(input, init);
};

globalThis.AI_SDK_LOG_WARNINGS = false;

const omitIf = (condition, options) => (condition ? {} : options);

const officialCallers = {
  openai({ url, apiKey, body, retries }) {
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, ...omitIf(retries, { maxRetries: 0 }) });
    return body ? client.decisions.create(body) : client.models.list().then((page) => page.data);
  },
  gemini({ url, apiKey, body, retries }) {
    const client = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } });
    return body ? client.decisions.create(body, omitIf(retries, { maxRetries: 0 })) : client.models.list().then((pager) => pager.page);
  },
  vertex({ url, apiKey, body }) {
    return new GoogleGenAI({ vertexai: true, apiKey, httpOptions: { baseUrl: url } }).decisions.create(body);
  },
  typesafe({ url, apiKey, body, imageBase64, retries }) {
    const client = new TypeSafeClient({ baseURL: url, apiKey, ...omitIf(retries, { retry: { maxRetries: 0 } }) });
    if (imageBase64) body.assets = { "<photo>": image(Buffer.from(imageBase64, "base64")) };
    return body ? client.systemOne(body) : client.models.list();
  },
  openrouter({ url, apiKey, body, retries }) {
    const client = new OpenRouter({ apiKey, serverURL: `${url}/api/v1`, ...omitIf(retries, { retryConfig: { strategy: "none" } }) });
    if (!body) return client.models.list().then((page) => page.result.data);
    return client.alpha.decisions.create({ decisionsRequest: body }, { serverURL: url });
  },
};

const vercelModelFactories = {
  gateway(url, apiKey, model) {
    globalThis.AI_SDK_DEFAULT_PROVIDER = createGateway({ baseURL: `${url}/v4/ai`, apiKey });
    return model;
  },
  perplexity: (url, apiKey, model) => createPerplexity({ baseURL: url, apiKey }).decisionModel(model),
  openai: (url, apiKey, model) => createOpenAI({ baseURL: `${url}/v1`, apiKey }).decisionModel(model),
  gemini: (url, apiKey, model) => createGoogle({ baseURL: `${url}/v1beta`, apiKey }).decisionModel(model),
  typesafe: (url, apiKey, model) => createTypeSafeAi({ baseURL: `${url}/v1`, apiKey }).decisionModel(model),
  openrouter: (url, apiKey, model) => createOpenRouter({ baseURL: `${url}/api/v1`, apiKey }).evaluationModel(model),
};

async function callWithVercel({ dialect, url, apiKey, body: { model, state, questions, ...options }, imageBase64, retries }) {
  for (const question of Object.values(questions)) if (question.type === "noul") question.type = "boolean";
  if (imageBase64) state = [{ type: "text", text: "before" }, { type: "file", mediaType: "image/png", data: imageBase64 }];
  const { answers, rounding, usage } = await experimental_decide({ model: vercelModelFactories[dialect](url, apiKey, model), state, questions, ...options, ...omitIf(retries, { maxRetries: 0 }) });
  return { answers, rounding, usage };
}

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: await (job.vercel ? callWithVercel : officialCallers[job.dialect])(job) }));
  } catch (error) {
    const { message, status, statusCode } = error;
    console.log(JSON.stringify({ error: error.constructor.name.replace(/^_/, ""), status: status ?? statusCode, message }));
  }
}
