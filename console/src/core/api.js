// Requests to the management API.

/** A frozen node must not keep a view waiting for ever. */
const READ_PATIENCE_MILLIS = 30_000;
const BY_COOKIE = { "x-leveret-session": "1" };

/** @type {Record<string, string>} */
let credentials = BY_COOKIE;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} kind @param {string} reason */
  constructor(status, kind, reason) {
    super(reason);
    this.status = status;
    this.kind = kind;
  }

  /** RabbitMQ's spelling with an s means that a right is missing. */
  get isLoggedOut() {
    return this.kind === "not_authorized";
  }
}

/** Without an `Authorization` value, requests use the cookie. @param {string} [authorization] */
export function authorize(authorization) {
  credentials = authorization ? { authorization } : BY_COOKIE;
}

/** A tag for paths, which encodes each name. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  // A browser would resolve these, even when encoded, and the request would act on something else.
  const relative = names.find((name) => ["", ".", ".."].includes(name));
  if (relative !== undefined) throw new Error(`A browser cannot address the name "${relative}".`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** Keeps the digits of integers that a number cannot hold, where the browser can. @param {string} text */
export function parseJson(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  /** @param {string} _ @param {unknown} value @param {{ source?: string }} [context] */
  const exact = (_, value, context) =>
    rawJSON && context?.source && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? rawJSON(context.source)
      : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** @param {string} method @param {string} target @param {RequestInit} [init] */
export async function request(method, target, init) {
  const response = await fetch(`api/${target}`, { method, headers: credentials, cache: "no-store", ...init }).catch(
    () => Promise.reject(new ApiError(0, "unreachable", "The node does not answer.")),
  );
  if (response.ok) return response;
  // A proxy's own errors are no JSON.
  const { error = "", reason = `${response.status} ${response.statusText}` } = await response.json().catch(() => ({}));
  const failure = new ApiError(response.status, error, reason.trim());
  if (failure.isLoggedOut) dispatchEvent(new Event("logged-out"));
  throw failure;
}

/** @param {string} target @param {Record<string, string>} [query] @returns {Promise<any>} */
export async function get(target, query) {
  const signal = AbortSignal.timeout(READ_PATIENCE_MILLIS);
  const response = await request("GET", query ? `${target}?${new URLSearchParams(query)}` : target, { signal });
  return parseJson(await response.text());
}

/** @param {string} method @param {string} target @param {object} [body] @returns {Promise<any>} */
export async function send(method, target, body) {
  const text = await (await request(method, target, { body: body && JSON.stringify(body) })).text();
  return text ? parseJson(text) : null;
}

/** Keeps a form that adds something from replacing what has that name. @param {string} target @param {string} what */
export async function refuseExisting(target, what) {
  /** @param {ApiError} error */
  const isMissing = (error) => (error.status === 404 ? false : Promise.reject(error));
  if (await get(target).then(() => true, isMissing)) throw new Error(`${what} exists already.`);
}
