"use strict";
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// A ballot counts once, so its vote can be sent until the server confirms it.
async function sendVote(form, winner) {
  const status = form.querySelector("[role=status]");
  const body = new URLSearchParams({ ballot: form.elements.ballot.value, winner });
  for (const button of form.querySelectorAll("button")) button.disabled = true;
  for (;;) {
    try {
      const response = await fetch("/api/vote", { method: "POST", body, signal: AbortSignal.timeout(15000) });
      if (response.ok) return location.reload();
      if (response.status < 500) return (status.textContent = "The server refused this vote. Open its link again.");
    } catch {
      // The server is away; it keeps its ballots.
    }
    status.textContent = "Your vote is not confirmed yet. Trying again…";
    await pause(1000);
  }
}

async function keepCurrent(board) {
  let last;
  for (;;) {
    await pause(3000);
    if (document.hidden) continue;
    try {
      const response = await fetch(board.dataset.live);
      const text = await response.text();
      if (!response.ok || text === last) continue;
      last = text;
      const opened = [...board.querySelectorAll("details")].map((one) => one.open);
      board.replaceChildren(...new DOMParser().parseFromString(text, "text/html").querySelector("[data-live]").children);
      board.querySelectorAll("details").forEach((one, place) => (one.open = Boolean(opened[place])));
    } catch {
      // Keep the last leaderboard until the server is back.
    }
  }
}

document.querySelector("form.choices")?.addEventListener("submit", (event) => {
  event.preventDefault();
  sendVote(event.target, event.submitter.value);
});

const asking = document.querySelector("form.ask");
asking?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) asking.requestSubmit();
});
asking?.addEventListener("submit", () => (asking.querySelector("[role=status]").textContent = "Waiting for both replies…"));

document.querySelectorAll("[data-live]").forEach(keepCurrent);
