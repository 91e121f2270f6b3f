// The page's course: sign in, draft a study, correct it, and take it away.

import { hasOpenSaves, save } from "./saving.js";
import { post, signIn, snapshot } from "./service.js";
import { Sheet, element } from "./sheet.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer();
const sheet = new Sheet((name) => viewer.choose(name));
let study = null; // its images, its model, and its words as they were last drafted or saved
let drafting = null; // aborts the upload that is under way
let following = null; // the service's reading of the last change

function say(message, failed = false) {
  Object.assign(element("status"), { textContent: message, className: failed ? "failed" : "" });
}

function layOut() {
  element("report").hidden = element("actions").hidden = !study;
  element("drop").hidden = Boolean(study || drafting) || !element("sign-in").hidden;
  element("cancel").hidden = !drafting;
}

const hasChanges = () => study !== null && study.kept !== JSON.stringify(sheet.fields);

function askForToken(message, failed = false) {
  element("sign-in").hidden = false;
  say(message, failed);
  layOut();
  element("token").select();
}

async function enter(token) {
  try {
    await signIn(token);
  } catch (error) {
    if (error.needsToken) return askForToken(token ? "That token is wrong." : "This service needs its token.", Boolean(token));
    return say(`Cannot start: ${error.message}.`, true);
  }
  element("sign-in").hidden = true;
  element("token").value = "";
  say("");
  layOut();
  element(study ? "text" : "choose").focus();
}

async function draft(files) {
  if (!files.length) return;
  if (!element("sign-in").hidden) return askForToken("Give the token first, and then the study.", true);
  if (hasChanges() && !confirm("Your changes to this draft are not saved. Leave them?")) return;
  drafting?.abort();
  const mine = (drafting = new AbortController());
  study = null; // so that the last patient's draft is never taken for this one's
  say("Drafting…");
  layOut();
  element("cancel").focus();
  try {
    const images = await snapshot(files);
    const review = await (await post(images, { signal: mine.signal })).json();
    mine.signal.throwIfAborted();
    sheet.show(review, images);
    viewer.show(review);
    element("save-sr").hidden = !review.is_dicom;
    study = { images, bundle: review.result.bundle_hash, kept: JSON.stringify(sheet.fields) };
    say("");
  } catch (error) {
    if (mine !== drafting) return;
    if (error.needsToken) askForToken("The token is no longer right.", true);
    else say(mine.signal.aborted ? "Cancelled." : `No draft: ${error.message}`, !mine.signal.aborted);
  }
  drafting = null;
  layOut();
  element("sheet").scrollTop = 0;
  element(study ? "sheet" : "choose").focus({ preventScroll: true });
}

async function follow() {
  const [mine, fields] = [study, sheet.fields];
  if (!mine || !fields.text.trim()) return;
  try {
    const review = await (await post(mine.images, { fields: { ...fields, bundle_hash: mine.bundle } })).json();
    if (mine === study && JSON.stringify(fields) === JSON.stringify(sheet.fields)) sheet.update(review);
  } catch (error) {
    if (mine === study) say(`Check the impression yourself: ${error.message}.`, true);
  }
}

// A save that fails keeps these words, and offers to try again.
function saveAs(kind) {
  const fields = sheet.fields;
  if (!fields.text.trim()) return say("Not saved: the findings are empty.", true);
  study.kept = JSON.stringify(fields);
  say("Saving…");
  save(study.images, { ...fields, bundle_hash: study.bundle }, kind, {
    saved: (name) => drafting || element("status").className || say(`Saved ${name}.`),
    failed: (error) => (error.needsToken ? askForToken("The token is no longer right.", true) : drafting || say("")),
  });
}

// `navigator.clipboard` is missing on a page that another machine serves without TLS.
function copy() {
  const fill = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", sheet.plainText);
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  say(isCopied ? "Copied." : "The browser did not allow copying.", !isCopied);
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return; // text may be dragged within the draft
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") draft([...event.dataTransfer.files]);
  });
}
element("files").addEventListener("change", ({ target }) => {
  draft([...target.files]);
  target.value = "";
});
element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(element("token").value);
});
element("cancel").addEventListener("click", () => drafting?.abort());
for (const name of ["text", "impression"]) element(name).addEventListener("change", () => (following = follow()));
element("copy").addEventListener("click", () => Promise.resolve(following).then(copy));
element("print").addEventListener("click", () => Promise.resolve(following).then(() => print()));
for (const button of document.querySelectorAll(".choose")) button.addEventListener("click", () => element("files").click());
for (const button of document.querySelectorAll("[data-format]")) button.addEventListener("click", () => saveAs(button.dataset));
addEventListener("keydown", ({ key }) => key === "Escape" && drafting?.abort());
addEventListener("beforeunload", (event) => (hasChanges() || hasOpenSaves()) && event.preventDefault());
enter("");
