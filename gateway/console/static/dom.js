// DOM construction. Every string becomes a text node, and the Content Security Policy blocks innerHTML.

export const getElementById = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(2).filter((child) => child || child === 0);

/** Create an element in hyperscript notation, as in h("p.muted", "text", child). Falsy children other than 0 are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...flattenChildren(children));
  return element;
}

export const setProperties = Object.assign;

export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

export function renderTable(headers, rows) {
  const head = h("thead", h("tr", headers.map((text) => h("th", text))));
  const labels = [...head.querySelectorAll("th")].map((header) => header.textContent);
  const renderCell = (content, columnIndex) => {
    const cell = h("td", content);
    cell.dataset.label = labels[columnIndex]; // displayed instead of <thead> in a narrow viewport
    return cell;
  };
  const body = h("tbody", rows.map((cells) => h("tr", cells.map(renderCell))));
  return setProperties(h("div.card.scroll", h("table", head, body)), { tabIndex: 0 });
}

export const renderBadge = (colorClass, text) => h(`span.badge.${colorClass}`, text);

/** Render `text` truncated to fit, with the full text in a tooltip. */
export const renderName = (text) => setProperties(h("span.name", text), { title: text ?? "" });

export function renderLink(pageName, parameters, ...children) {
  return setProperties(h("a", children), { href: buildPageUrl(pageName, parameters) });
}

export function buildPageUrl(pageName, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return `#${pageName}${query.size ? `?${query}` : ""}`;
}

/** Set the [value, label] `options` of `select`, adding `selectedValue` if absent. Unchanged options are not rebuilt. */
export function setSelectOptions(select, options, selectedValue) {
  const isMissing = selectedValue && !options.some(([value]) => value === selectedValue);
  const allOptions = isMissing ? [...options, [selectedValue, selectedValue]] : options;
  if (select.dataset.options !== JSON.stringify(allOptions)) {
    select.dataset.options = JSON.stringify(allOptions);
    select.replaceChildren(...allOptions.map(([value, label]) => new Option(label, value)));
  }
  select.value = selectedValue ?? allOptions[0][0];
}

/** Show `message` in the page's alert, or hide the alert if `message` is empty. */
export function showNotice(message) {
  if (getElementById("notice").textContent !== (message ?? "")) getElementById("notice").textContent = message ?? "";
  getElementById("notice").hidden = !message;
}
