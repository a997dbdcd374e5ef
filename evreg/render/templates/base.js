"use strict";

{
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (document.documentElement.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark";
  const label = () => (button.textContent = isDark() ? "Light" : "Dark");
  if (sessionStorage.theme) document.documentElement.dataset.theme = sessionStorage.theme;
  button.addEventListener("click", () => {
    sessionStorage.theme = document.documentElement.dataset.theme = isDark() ? "light" : "dark";
    label();
  });
  system.addEventListener("change", label);
  button.hidden = false;
  label();
}

addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details.panel:not([open])")];
  closed.forEach((panel) => (panel.open = true));
  addEventListener("afterprint", () => closed.forEach((panel) => (panel.open = false)), { once: true });
});
