// Who is logged in, and what their tags allow.

import { authorize, get, request, send } from "./api.js";

const RETRY_MILLIS = 5000;
let logouts = 0;

/** @type {User | null} */
export let user = null;

/** @param {string} role */
export function may(role) {
  return !!user?.tags.some((tag) => role === "management" || tag === role || tag === "administrator");
}

export async function resume() {
  user = await get("whoami");
}

/** @param {string} name @param {string} password */
export async function logIn(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const authorization = `Basic ${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`;
  forget();
  await openSession(authorization);
  await resume();
}

/**
 * A token gets no cookie, and nobody does without a majority, when the console is needed most.
 * @param {string} authorization
 */
async function openSession(authorization) {
  const own = logouts;
  /** @type {import("./api.js").ApiError | null} */
  const refusal = await request("POST", "session", { headers: { authorization } }).then(
    () => null,
    (error) => error,
  );
  if (own !== logouts) {
    // The cookie of a retry must not outlive a logout that came meanwhile.
    if (!refusal && !user) await send("DELETE", "session");
    return;
  }
  if (refusal && ![400, 503].includes(refusal.status)) throw refusal;
  authorize(refusal ? authorization : undefined);
  // If that fails too, the page just goes on with the password.
  const retry = () => own === logouts && openSession(authorization).catch(() => {});
  if (refusal?.status === 503) setTimeout(retry, RETRY_MILLIS);
}

export function forget() {
  user = null;
  logouts += 1;
  authorize();
}

export async function logOut() {
  // A retry may just have brought a cookie, so this is not left out without one.
  await send("DELETE", "session");
  dispatchEvent(new Event("logged-out"));
}
