"use strict";
// Zooms and searches the flame graphs. It only reads the page's text, and never makes markup of it.
for (const graph of document.querySelectorAll(".flame")) {
  const root = graph.querySelector(".node");
  const search = graph.querySelector("input");
  const parentOf = node => node.parentElement.closest(".node");

  root.addEventListener("click", event => {
    const frame = event.target.closest("button");
    if (!frame) return;
    for (const node of graph.querySelectorAll(".zoomed")) node.classList.remove("zoomed");
    for (let node = frame.parentElement; node; node = parentOf(node)) node.classList.add("zoomed");
  });

  search.addEventListener("input", () => {
    const wanted = search.value.toLowerCase();
    let bytes = 0;
    for (const node of graph.querySelectorAll(".node")) {
      const matches = wanted !== "" && node.firstElementChild.textContent.toLowerCase().includes(wanted);
      node.classList.toggle("match", matches);
      if (matches && !node.parentElement.closest(".match")) bytes += Number(node.dataset.bytes);
    }
    const share = Math.round(100 * bytes / Number(root.dataset.bytes));
    graph.querySelector("output").textContent = wanted === "" ? "" : share + "% matches";
  });
}
