// The address of a view is the URL's fragment: a path, and a query for the state of its controls.

/** @param {string[]} parts */
export function href(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = href(...parts);
}

function current() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

export function pathParts() {
  const parts = current().path.split("/");
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return parts;
  }
}

/** @param {string} name */
export function parameter(name) {
  return current().query.get(name) ?? "";
}

/** Leaves the view and the history as they are. An empty value removes. @param {Record<string, string>} changes */
export function setParameters(changes) {
  const { path, query } = current();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `#/${path}${query.size ? "?" : ""}${query}`);
}
