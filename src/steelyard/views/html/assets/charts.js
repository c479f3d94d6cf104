"use strict";
// A chart carries its light colours as attributes, so its markup is already a file fit for a paper.
for (const figure of document.querySelectorAll("figure.chart")) {
  const button = Object.assign(document.createElement("button"), {
    type: "button", className: "save", textContent: "Save SVG",
  });
  button.addEventListener("click", () => {
    const drawn = [...figure.querySelectorAll(".wide > svg")];
    const chart = figure.querySelector(".switch[open]") ? drawn.at(-1) : drawn[0];
    const file = new Blob([new XMLSerializer().serializeToString(chart)], { type: "image/svg+xml" });
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `${figure.dataset.name}.svg` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  });
  figure.prepend(button);
}

// Paper cannot be clicked, so everything folded is opened for printing.
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll(".result details:not([open])")];
  for (const details of opened) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of opened) details.open = false;
});
