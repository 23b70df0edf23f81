// Light or dark: the system's choice, until the user makes one.

const { dataset } = document.documentElement;

try {
  dataset.theme = localStorage.getItem("theme") ?? "";
} catch {
  // A browser that forbids storage still follows the system.
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("theme", dataset.theme);
}
