// The server refuses a form that it has had before. This spares a double click that refusal, and shows that work is going on.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.hasAttribute("aria-busy")) return event.preventDefault();
  form.setAttribute("aria-busy", "true");
  // A download leaves the page where it is.
  if (form.hasAttribute("data-download")) setTimeout(() => form.removeAttribute("aria-busy"), 3000);
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
});
