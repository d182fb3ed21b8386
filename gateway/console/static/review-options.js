// The answers that a reviewer can give to a question, each with its keyboard shortcut.

const LETTERS = "abcdefghijklmnopqrstuvwxyz";
const CHOICE_SHORTCUTS = [...`123456789${LETTERS}${LETTERS.toUpperCase()}0`];

/** Return {index, text, description, shortcut} for each answer, in display order. Only the first 62 have a shortcut. */
export function listOptions({ type, options, criteria }) {
  if (type === "yes/no") {
    return [
      { index: 1, text: "yes", description: criteria[0], shortcut: "y" },
      { index: 0, text: "no", description: criteria[1], shortcut: "n" },
    ];
  }
  const shortcuts = type === "score" ? listScoreShortcuts(options) : CHOICE_SHORTCUTS;
  return options.map((option, index) => ({ index, text: String(option), description: criteria[index], shortcut: shortcuts[index] }));
}

/** Levels are numbered from 0, as scores are, unless each starts with a digit of its own, as in "1 terrible". */
function listScoreShortcuts(levels) {
  const digits = levels.map((level) => /^\d(?![\w]|[.,-]\d)/.exec(level)?.[0]);
  return digits.every(Boolean) && new Set(digits).size === levels.length ? digits : ["0", ...CHOICE_SHORTCUTS.slice(0, -1)];
}

/** Return the shortcut that a keyboard `event` stands for. A letter's case follows Shift, so Caps Lock changes nothing. */
export const getShortcut = ({ key, shiftKey }) => (shiftKey ? key.toUpperCase() : key.toLowerCase());

export const formatShortcut = (shortcut) => (/[A-Z]/.test(shortcut) ? `⇧${shortcut}` : shortcut);
