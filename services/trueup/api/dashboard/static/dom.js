// Every element is made here, and a string only ever becomes a text node or an attribute's value.

/** `h("p.quiet", {title: "…"}, "text", child)`. What is false or null is left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function dress(element, classes, rest) {
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((each) => each || each === 0);
}

/** Give an element these children. Those that look the same stay, with any focus or selection. */
export function fill(element, ...children) {
  const wanted = present(children).map((each) => (each instanceof Node ? each : new Text(each)));
  const had = [...element.childNodes];
  const focused = element.contains(document.activeElement) && document.activeElement;
  wanted.forEach((child, index) => {
    if (child.localName === "details") child.open = had[index]?.open;
    if (!had[index]) element.append(child);
    else if (!had[index].isEqualNode(child)) had[index].replaceWith(child);
  });
  had.slice(wanted.length).forEach((each) => each.remove());
  const stops = focused && !focused.isConnected ? [...element.querySelectorAll("a, summary")] : [];
  stops.find((each) => each.href === focused.href)?.focus({ preventScroll: true });
}

/** Have exactly these elements as children, and move none that is already in its place. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const each of [...parent.children]) if (!wanted.has(each)) each.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** The address of a place in the dashboard. */
export function place(parameters) {
  return `#${new URLSearchParams(parameters)}`;
}

/** A list of terms and values, less the empty ones. */
export function facts(pairs) {
  const rows = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    rows.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

export function problem(error) {
  return h("p.problem", `Cannot load this: ${error.message}`);
}
