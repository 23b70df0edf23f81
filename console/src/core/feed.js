// Data that a view keeps fresh for as long as it is shown.

import { failure, loading } from "../ui/notices.js";
import { h, patch } from "./dom.js";

const INTERVAL_MILLIS = 2000;
/** After a slow answer it waits this many times as long, so that a console never keeps a node busy. */
const REST_FACTOR = 5;
/** An answer is also slow just after a node has failed, and then the next is wanted soon. */
const MAX_REST_MILLIS = 4000;

/** @type {Set<Feed<any>>} */
const running = new Set();
/** @type {Set<() => void>} */
const listeners = new Set();

/** @template T */
export class Feed {
  /** @type {T | undefined} */
  #data;
  /** @type {Error | undefined} */
  #error;
  /** @type {(() => void)[]} */
  #watchers = [];
  #load;
  #timer = 0;
  #round = 0;

  /** @param {() => Promise<T>} load */
  constructor(load) {
    this.#load = load;
    running.add(this);
    this.refresh();
  }

  async refresh() {
    if (!running.has(this)) return;
    clearTimeout(this.#timer);
    const [round, began] = [++this.#round, performance.now()];
    const [outcome] = await Promise.allSettled([Promise.resolve().then(this.#load)]);
    if (round !== this.#round || !running.has(this)) return;
    if (outcome.status === "fulfilled") [this.#data, this.#error] = [outcome.value, undefined];
    else this.#error = outcome.reason;
    // What is gone, or forbidden now, is not worth showing stale.
    if (outcome.status === "rejected" && [401, 404].includes(outcome.reason.status)) this.#data = undefined;
    const rest = Math.min(Math.max(INTERVAL_MILLIS, REST_FACTOR * (performance.now() - began)), MAX_REST_MILLIS);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), rest);
    this.#watchers.forEach((watcher) => watcher());
  }

  /** @param {(data: T) => void} take Gets each fresh answer. */
  watch(take) {
    this.#watchers.push(() => this.#error || this.#data === undefined || take(this.#data));
  }

  /** A region that is empty without data. @param {(data: T, isStale: boolean) => Child} render */
  part(render) {
    return this.#region(() => this.#data !== undefined && render(this.#data, !!this.#error));
  }

  /** A region that also shows the wait, and any failure above the last data. @param {(data: T) => Child} render */
  show(render) {
    return this.#region(() => {
      const [data, error] = [this.#data, this.#error];
      if (data !== undefined) return [error && failure(error, "These are the last figures."), render(data)];
      return error ? failure(error) : loading();
    });
  }

  /** @param {() => Child} content */
  #region(content) {
    const region = h("div", { class: "region" }, content());
    this.#watchers.push(() => patch(region, content()));
    return region;
  }
}

const refreshFeeds = () => running.forEach((feed) => feed.refresh());

/** For what is loaded again only when the user has changed something. @param {() => void} listener */
export const onChange = (listener) => listeners.add(listener);

export function announceChange() {
  refreshFeeds();
  listeners.forEach((listener) => listener());
}

export function stopFeeds() {
  running.clear();
  listeners.clear();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshFeeds());
