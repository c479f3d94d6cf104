"use strict";
// A key acts on the element whose data-key names it. Otherwise j and k move through the links marked data-step.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const fields = "input:not([type=radio], [type=checkbox]), textarea, select";
  if (event.target.matches(fields)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const target = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key);
  const steps = [...document.querySelectorAll("[data-step]")];
  const move = { j: 1, k: -1 }[event.key];
  if (target?.matches(fields)) {
    target.closest("details")?.setAttribute("open", "");
    target.focus();
  } else if (target) {
    if (!event.repeat) target.click();
  } else if (move && steps.length) {
    steps[Math.min(Math.max(steps.indexOf(document.activeElement) + move, 0), steps.length - 1)].focus();
  } else {
    return;
  }
  event.preventDefault();
});
