// Display labels and color classes for the gateway's outcome and result codes.
import { renderBadge } from "./dom.js";

const OUTCOME_LABELS = {
  ok: "answered",
  overtaken: "was slow, and a later attempt answered first",
  cancelled: "was cancelled before it answered",
  unreachable: "could not be reached",
  stale_connection: "had closed the connection",
  unavailable: "was unavailable",
  timeout: "did not answer in time",
  rate_limited: "was rate limited",
  at_limit: "was at its requests_per_minute",
  cut: "sent a reply that could not be read",
  stalled: "did not finish its reply in time",
  invalid: "failed verification",
  no_key: "had no key, as none could be fetched",
  bad_key: "refused the gateway's key",
  no_credit: "had no credit left",
  account: "does not serve this account or region",
  forbidden: "forbade the request",
  wrong_url: "has no decision API at its URL",
  unknown_model: "does not know the configured model",
  callers_model: "does not know the model",
  firewall: "answered with a firewall's page",
  overflow: "found the input too long",
  declined: "would not take the request",
  bad_request: "rejected the request",
  blocked: "blocked the content",
  refused: "refused to answer",
  over_budget: "was not called, as the budget is spent",
  not_allowed: "was not called, as the key's upstreams no longer include it",
  overloaded: "sent a reply that the gateway had no memory for",
};
const SKIP_REASON_LABELS = {
  breaker_open: "its circuit breaker was open",
  retry_after: "it had asked for a wait",
  already_paid: "it had been paid for this request already",
  not_allowed: "the key's upstreams do not include it",
  uncalibrated: "it has no calibration map for a question",
  no_attempt_left: "no attempt or time was left",
};
/** By `CapabilityMismatch.limit`. */
const LIMIT_LABELS = {
  max_questions: "the request has too many questions for it",
  options: "a choice has too many or too few options for it",
  levels: "a score has too many or too few levels for it",
  box: "it takes no box questions",
  question_type: "it does not take this type of question",
  empty_content: "it takes no empty content",
  max_depth: "the JSON is nested too deeply for it",
  dialect: "the request has a field that its API format lacks",
  features: "the request uses a feature that it lacks",
  hints: "it cannot carry one of the request's optional settings",
  usage_counts: "it does not report a token count that usage_policy: strict requires",
  max_body_bytes: "the request is too large for it",
  max_content_chars: "the content is too long for it",
  truncates_at_tokens: "it would truncate the content",
  image: "it takes no images",
  audio: "it takes no audio",
  video: "it takes no video",
  document: "it takes no documents",
  max_images: "the request has too many images for it",
  max_audio_clips: "the request has too many audio clips for it",
  max_videos: "the request has too many videos for it",
  max_total_image_bytes: "the images together are too large for it",
  max_image_bytes: "an image file is too large for it",
  max_audio_bytes: "an audio file is too large for it",
  max_video_bytes: "a video file is too large for it",
  max_document_bytes: "a document is too large for it",
  image_types: "it does not take an image's file type",
  min_image_side: "an image is too small for it",
  min_image_pixels: "an image has too few pixels for it",
  max_image_side: "an image is too wide or too tall for it",
  max_image_pixels: "an image has too many pixels for it",
  asset_references: "it takes images only as top-level items of the content",
  images_in_instructions: "it takes no images in instructions",
  images_in_criteria: "it takes no images in criteria",
  url_kinds: "it does not take this kind of media by URL",
  url_schemes: "it does not take a media URL's scheme",
  untyped_urls: "it needs a media type that a URL does not show",
};
/** By `VerificationError.rule`. */
const RULE_LABELS = {
  json: "its reply was not a valid JSON object",
  model: "its reply did not name the model",
  answers: "its answers did not match the questions",
  type: "an answer was not of its question's type",
  range: "a probability, score or coordinate was out of range",
  coverage: "an answer did not list each option or level exactly once",
  sum: "its probabilities did not sum to 1",
  choice: "its choice was not the most probable of the options",
  score: "its score did not match its probabilities",
  level: "its level was not the most probable one",
  yes_no: "a yes/no answer's probabilities disagreed",
  legend: "its legend differed from the levels that were sent",
  box: "a box had invalid edges",
  value: "an extracted value did not fit its question",
  span: "an extracted span had invalid offsets",
  quantiles: "its percentiles were not ascending",
  usage: "its token counts were missing or inconsistent",
};
/** By error code, for a request whose own message was not stored. */
const ERROR_LABELS = {
  invalid_request: "The request was not valid in its API format.",
  unsupported_request: "No target of the alias supports this request.",
  unsupported_usage: "No target reports the token counts that this request needs.",
  context_length_exceeded: "The input was too long for the alias's targets.",
  upstream_client_error: "The provider rejected the request.",
  unauthorized: "The request had no valid gateway key.",
  budget_exceeded: "The key's budget was spent.",
  forbidden: "The key may not use this model or its upstreams.",
  model_not_found: "No alias or provider has the requested model name.",
  request_timeout: "The request's body did not arrive in time.",
  request_too_large: "The request exceeded a size limit.",
  unsupported_media_type: "The request's content type or encoding is not supported.",
  upstream_refusal: "The model refused to answer.",
  rate_limited: "The key was over its requests_per_minute.",
  upstream_rate_limited: "The provider was rate limited.",
  internal_error: "The gateway had an internal error. See the server log.",
  upstream_protocol_error: "The provider's reply could not be read, or failed verification.",
  upstream_misconfigured: "A provider's key, account, URL or model name is wrong.",
  upstream_unavailable: "No target was available.",
  overloaded: "The gateway was at its limit of requests or memory.",
  ledger_unavailable: "The key's spend could not be read.",
  timeout: "No target answered within the alias's timeout.",
};
const RESULT_BADGES = { ok: ["good", "answered"], cached: ["good", "cached"], fallback: ["warn", "fallback"], cancelled: ["bad", "unanswered"] };

/**
 * Describe an attempt's `outcome`, as a sentence whose subject is the target.
 * `detail` is the skip reason, the verifier rule that the response violated, or the key pool's failed keys.
 */
export function describeOutcome(outcome, detail) {
  if (outcome === "skipped") {
    return `was skipped: ${SKIP_REASON_LABELS[detail] ?? LIMIT_LABELS[detail.replace("unsupported_", "")] ?? "it does not support this request"}`;
  }
  const label = OUTCOME_LABELS[outcome] ?? outcome;
  if (outcome === "invalid" && RULE_LABELS[detail]) return `${label}: ${RULE_LABELS[detail]}`;
  return detail ? `${label} (${detail})` : label;
}

export const describeError = ({ code, message }) => message || `${ERROR_LABELS[code] ?? "The request failed."} The code was ${code}.`;

export const getOutcomeColorClass = (outcome) => ({ ok: "good", skipped: "warn", cancelled: "warn" })[outcome] ?? "bad";

export const getResultLabel = (result) => RESULT_BADGES[result]?.[1] ?? result;
export const renderResultBadge = (result) => renderBadge(RESULT_BADGES[result]?.[0] ?? "bad", getResultLabel(result));

/** The journal stores a calibration sample as a shadow whose name is this prefix and the target. */
export const SAMPLE_PREFIX = "(calibration) ";

export const OMITTED_WORDING_HINT = "The journal stores the text of questions only with questions: true. Without it, a score's levels are numbered from 0.";
export const ENABLE_JOURNAL_HINT = "To keep them, add journal: {keep_days: 30} to the config and restart.";
