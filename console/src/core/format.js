// Figures and values as people read them. What is unknown is a dash.

const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @param {number | undefined} value */
export const rate = (value = 0) => `${(value < 100 ? fine : whole).format(value)}/s`;

/** @param {MessageStats | undefined} stats @param {string} counter */
export const rateOf = (stats, counter) => stats?.[`${counter}_details`]?.rate ?? 0;

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | undefined} value */
export function bytes(value) {
  if (value === undefined) return UNKNOWN;
  const power = Math.min(Math.max(Math.floor(Math.log2(value) / 10), 0), 5);
  return `${fine.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** In its two largest units. @param {number | undefined} millis */
export function duration(millis) {
  if (millis === undefined) return UNKNOWN;
  const seconds = Math.floor(millis / 1000);
  const amounts = [seconds / 86_400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const parts = amounts.map((amount, place) => amount && `${amount} ${["d", "h", "min", "s"][place]}`);
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : parts
        .slice(first, first + 2)
        .filter(Boolean)
        .join(" ");
}

/** @param {number} millis */
export const moment = (millis) =>
  new Date(millis).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} name */
export const nodeName = (name) => name.replace(/^leveret@/, "");

/** @param {string} name A name of the API, such as `exclusive_queue`. */
export const words = (name) => name.replaceAll("_", " ");
