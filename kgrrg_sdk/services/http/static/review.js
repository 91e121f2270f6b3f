"use strict";

const element = (id) => document.getElementById(id);
let study = [];

function say(message, failed = false) {
  element("status").textContent = message;
  element("status").className = failed ? "failed" : "";
}

function show(page) {
  element("report").srcdoc = page;
  element("report").hidden = element("actions").hidden = !page;
  element("drop").hidden = Boolean(page);
}

// Gives null if it failed, or if another study was dropped meanwhile.
async function fetchAs(format, failure) {
  const files = study;
  const body = new FormData();
  files.forEach((file) => body.append("files", file, "image"));
  const token = element("token").value;
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  try {
    const response = await fetch(`v1/reports?format=${format}`, { method: "POST", body, headers });
    const result = response.ok ? await response.blob() : await response.json();
    if (files !== study) return null;
    element("sign-in").hidden = response.status !== 401;
    if (response.ok) return result;
    const reason = result.reason.replace(/<image (\d+)>/g, (_, number) => files[number - 1].name);
    say(response.status === 401 ? "This service needs its token." : `${failure}: ${reason}`, true);
  } catch {
    if (files === study) say(`${failure}: the files could not be sent. Choose files, not a folder, and check that the service runs.`, true);
  }
  return null;
}

async function draft(files) {
  if (!files.length) return;
  const mine = (study = [...files]);
  show(""); // so that the last patient's draft is never taken for this one's
  say("Drafting…");
  const page = await (await fetchAs("html", "No draft"))?.text();
  if (page && mine === study) {
    say("");
    const escapedName = (number) => new Option(mine[number - 1].name).innerHTML;
    show(page.replace(/&lt;image (\d+)&gt;/g, (_, number) => escapedName(number)));
  }
}

async function save({ format, name }) {
  say("");
  const file = await fetchAs(format, "Not saved");
  if (!file) return;
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

function takeDrops(target) {
  target.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  target.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  target.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    draft(event.dataTransfer.files);
  });
}

takeDrops(document);
element("report").addEventListener("load", () => takeDrops(element("report").contentDocument));
element("files").addEventListener("change", ({ target }) => {
  draft(target.files);
  target.value = "";
});
element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  draft(study);
});
element("print").addEventListener("click", () => element("report").contentWindow.print());
for (const button of document.querySelectorAll(".choose")) button.addEventListener("click", () => element("files").click());
for (const button of document.querySelectorAll("[data-format]")) button.addEventListener("click", () => save(button.dataset));
