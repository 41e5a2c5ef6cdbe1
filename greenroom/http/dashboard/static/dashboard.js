// Conveniences only: every page works without this file.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const form of all("[data-confirm]")) {
  form.addEventListener("submit", (event) => confirm(form.dataset.confirm) || event.preventDefault());
}

for (const button of all("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    if (!navigator.clipboard) return; // Over plain HTTP the text is left selected.
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  });
}

for (const queue of all(".queue")) {
  const boxes = all("[name=item]", queue);
  const every = queue.querySelector("[data-all]");
  const refresh = (event) => {
    if (event?.target === every) for (const box of boxes) box.checked = every.checked;
    const ticked = boxes.filter((box) => box.checked).length;
    every.checked = ticked === boxes.length;
    every.indeterminate = ticked > 0 && !every.checked;
    for (const button of all("[data-bulk]", queue)) button.disabled = !ticked;
  };
  queue.addEventListener("change", refresh);
  // Enter on a tick box would press the form's first button, which approves.
  queue.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
  });
  refresh();
}

const items = all(".item");
const focusOn = (place) => items[Math.max(0, Math.min(place, items.length - 1))]?.focus();

// An answer by keyboard loads a new page, on which the next item takes the same place.
const resumed = sessionStorage.getItem("place");
sessionStorage.removeItem("place");
if (resumed !== null) focusOn(Number(resumed));

document.addEventListener("keydown", (event) => {
  if (!items.length || event.ctrlKey || event.metaKey || event.altKey) return;
  const item = document.activeElement.closest(".item");
  const place = items.indexOf(item);
  if (event.key === "j") focusOn(place + 1);
  if (event.key === "k") focusOn(place - 1);
  if (!item || event.repeat) return;
  if (event.key === "x") item.querySelector("[name=item]").click();
  const button = all("[data-key]", item).find((each) => each.dataset.key === event.key);
  if (button) {
    sessionStorage.setItem("place", place);
    button.click();
  }
});
