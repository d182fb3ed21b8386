// Parses the text of a choice's options or a score's levels.

// A colon, unless it is part of a time (10:30), a URL (https://) or a scoped name (std::vector).
const DESCRIPTION_SEPARATOR = /(?<![\d:])[:：](?!:|\/\/)|(?<=\d)[:：](?![:\d/])/;
// A comma or a semicolon, unless it is a thousands separator (1,000).
const ITEM_SEPARATOR = /(?<!\d),|,(?!\d{3}(?!\d))|[，、;]/;
const QUOTED_OPTION = /^"([^"]*[:：][^"]*)"\s*(?:[:：](.*))?$/;

/** Return {options} or {levels}, according to `type`, and an `error` message if `text` is invalid. */
export function parseCriteria(text, type) {
  const splitText = (separator) => text.split(separator).map((item) => item.trim()).filter(Boolean);
  const lines = splitText("\n");
  const isInlineList = lines.length === 1 && (type === "score" || !DESCRIPTION_SEPARATOR.test(text));
  const items = isInlineList ? splitText(ITEM_SEPARATOR) : lines;
  if (type === "score") return { levels: items, error: validateNames(items, "level") };
  const options = items.map(parseOption);
  return { options, error: validateNames(options.map(([name]) => name), "option") };
}

/** Split `line` into [name, description]. A name that contains the separator must be in double quotes. */
function parseOption(line) {
  const index = line.search(DESCRIPTION_SEPARATOR);
  const [name, description = ""] = line.match(QUOTED_OPTION)?.slice(1) ?? (index < 0 ? [line] : [line.slice(0, index), line.slice(index + 1)]);
  return [name.trim(), description.trim()];
}

function validateNames(names, noun) {
  if (names.length < 2) return `Enter at least two ${noun}s, one per line.`;
  if (names.includes("")) return "An option needs a name before its colon.";
  const duplicate = names.find((name, index) => names.indexOf(name) < index);
  const hint = noun === "option" ? " If a name contains a colon, put the name in double quotes." : "";
  return duplicate && `The ${noun} "${duplicate}" is duplicated.${hint}`;
}
