// HTTP requests to the gateway. The caller key is read from its input for each request, and is never stored.
import { getElementById } from "./dom.js";

/** The gateway's base URL, which has a path if the gateway is mounted under a prefix. */
export const gatewayUrl = new URL("..", import.meta.url).href.replace(/\/$/, "");

// Longer than the gateway's journal read timeout, so that the gateway's own error is displayed.
const GET_TIMEOUT_SECONDS = 12;

export const getCallerKey = () => getElementById("key").value.trim();

const buildFailure = (message, status = 0, headers = new Headers()) => ({ ok: false, status, headers, message });

/**
 * Send a GET, or a POST of `requestBody`. `key` overrides the key input, and other options go to `fetch`.
 * Resolves to {ok, status, headers, body, text, message, isKeyError}; never rejects.
 */
export async function callGateway(path, requestBody, { key = getCallerKey(), ...fetchOptions } = {}) {
  const [invalidCharacter] = key.match(/[^!-~]/u) ?? [];
  if (invalidCharacter) {
    const description = /\s/.test(invalidCharacter) ? "a space" : `the character ${invalidCharacter}`;
    return reportKeyError(buildFailure(`The key contains ${description}, which is not valid in a key. Paste it again, with nothing around it.`));
  }
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  // A POST of a body has no client timeout, because a decision is billed and the gateway enforces its deadline.
  const options = requestBody ? { method: "POST", body: requestBody } : { signal: AbortSignal.timeout(1000 * GET_TIMEOUT_SECONDS) };
  let response, text;
  try {
    response = await fetch(gatewayUrl + path, { headers, ...options, ...fetchOptions });
    text = await response.text();
  } catch (error) {
    return buildFailure(`The gateway ${error.name === "TimeoutError" ? "is not answering" : "could not be reached"}.`);
  }
  const { ok, status } = response;
  let body;
  try {
    body = JSON.parse(text);
  } catch {
    return buildFailure(`Something in front of the gateway, such as a proxy, answered with HTTP ${status} and no JSON.`, status);
  }
  if (ok) return { ok, status, headers: response.headers, body, text };
  const failure = buildFailure(body?.error?.message ?? `The reply was HTTP ${status}.`, status, response.headers);
  if (status !== 401) return failure;
  const message = key ? "That key is not a configured gateway key. Check it, and try again." : "This gateway needs a key. Enter one above.";
  return reportKeyError({ ...failure, message });
}

/** Show the key form, and return `failure` with `isKeyError` set. */
function reportKeyError(failure) {
  getElementById("key-form").hidden = false;
  return { ...failure, isKeyError: true };
}
