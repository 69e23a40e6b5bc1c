// Posts forms as JSON, shows the result in toasts, and saves drafts in sessionStorage.

import { refreshPage } from "./refresh.js";

const FLASH_STORAGE_KEY = "flashMessages";
const TOAST_BASE_MS = 6000;
const TOAST_MS_PER_CHARACTER = 50;
const toastContainer = document.getElementById("toasts");

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const fields = Object.fromEntries(new FormData(form, event.submitter));
  form.ariaBusy = "true";
  for (const toast of toastContainer.querySelectorAll(".error")) toast.remove();
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body: JSON.stringify(fields) });
    if (!response.ok) throw new Error(await response.text());
    const { redirectUrl, flashMessages } = await response.json();
    for (const field of form.querySelectorAll("[data-draft]")) {
      if (field.value === fields[field.name]) clearDraft(field); // not if it was edited during the request
    }
    if (redirectUrl) {
      sessionStorage.setItem(FLASH_STORAGE_KEY, JSON.stringify(flashMessages));
      location.assign(redirectUrl);
    } else {
      for (const message of flashMessages) showToast(message, "info");
      refreshPage();
    }
  } catch (error) {
    showToast(error instanceof TypeError ? "The dashboard did not respond." : error.message, "error");
  } finally {
    form.ariaBusy = null;
  }
});

// The second click of a double click could hit the next approval, which has moved into the same position.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("form button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const field = event.target;
  if (event.key !== "Enter" || event.isComposing || !field.matches("textarea")) return;
  if (event.ctrlKey || event.metaKey || ("submitOnEnter" in field.dataset && !event.shiftKey)) {
    event.preventDefault();
    field.form.querySelector("button").click();
  }
});

document.addEventListener("input", ({ target }) => {
  if ("draft" in target.dataset) sessionStorage.setItem(target.id, target.value);
  if ("hasHints" in target.dataset) updateHints();
});

function clearDraft(field) {
  field.value = "";
  sessionStorage.removeItem(field.id);
}

// Shows the selected option's hint, and hides the fields that do not apply to that option.
function updateHints() {
  const selected = document.querySelector("[data-has-hints]")?.value;
  for (const hint of document.querySelectorAll("[data-hint-for]")) hint.hidden = hint.dataset.hintFor !== selected;
  for (const field of document.querySelectorAll("[data-hidden-for]")) field.hidden = field.dataset.hiddenFor === selected;
}

// An error has no timeout: it remains until it is dismissed or another form is submitted.
function showToast(message, severity) {
  const toast = Object.assign(document.createElement("button"), { className: `toast ${severity}`, title: "Dismiss" });
  toast.append(message);
  toast.onclick = () => toast.remove();
  toastContainer.append(toast);
  if (severity !== "error") setTimeout(toast.onclick, TOAST_BASE_MS + TOAST_MS_PER_CHARACTER * message.length);
}

for (const message of JSON.parse(sessionStorage.getItem(FLASH_STORAGE_KEY)) ?? []) showToast(message, "info");
sessionStorage.removeItem(FLASH_STORAGE_KEY);
for (const field of document.querySelectorAll("[data-draft]")) field.value ||= sessionStorage.getItem(field.id) ?? "";
document.addEventListener("refreshed", updateHints);
updateHints();
