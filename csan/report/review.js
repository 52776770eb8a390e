const PAGE = 50; // photos in the document at once, which keeps it quick however many there are
const $ = (selector, within = document) => within.querySelector(selector);
const photos = JSON.parse($("#photos").textContent);
const pages = Math.ceil(photos.length / PAGE);
let page = 0;
let atRisk = false; // whether there are edits that neither the browser nor a saved file holds

function recall(key) {
  try {
    return JSON.parse(localStorage.getItem(STORE + key));
  } catch {
    return null;
  }
}

function keep(key, value) {
  try {
    localStorage.setItem(STORE + key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function restore() {
  for (const photo of photos) {
    const kept = recall(photo.key);
    photo.text = kept?.text ?? photo.text ?? photo.captions[0];
    photo.checked = kept?.checked ?? photo.checked ?? false;
  }
}

const oneLine = (text) => text.replace(/\s+/g, " ").trim();
const finished = () => photos.filter((photo) => photo.checked);

function update(photo, card, text, checked) {
  photo.text = text;
  photo.checked = checked && oneLine(text) !== "";
  if (!keep(photo.key, { text, checked: photo.checked })) {
    atRisk = true;
    $("#problem").textContent = "This browser is not keeping your edits. Save captions.csv before you leave.";
  }
  fill(photo, card);
  count();
}

function fill(photo, card) {
  if ($("textarea", card).value !== photo.text) $("textarea", card).value = photo.text;
  $("input", card).checked = photo.checked;
  for (const choice of $(".choices", card).children) choice.disabled = choice.textContent === photo.text;
}

function count() {
  const checked = finished().length;
  $("#count").textContent = `${checked.toLocaleString()} of ${photos.length.toLocaleString()} checked`;
  $("#save").disabled = !checked;
  $("#unchecked").disabled = checked === photos.length;
}

function cardFor(photo, index) {
  const card = $("template").content.firstElementChild.cloneNode(true);
  const box = $("textarea", card);
  if (photo.picture) $("img", card).src = photo.picture;
  $("img", card).alt = $(".name", card).textContent = photo.label;
  $(".confidence", card).textContent = photo.confidence.toFixed(2);
  box.ariaLabel = `Caption of ${photo.label}`;
  for (const text of photo.captions) {
    const choice = Object.assign(document.createElement("button"), { textContent: text, dir: "auto" });
    choice.onclick = () => {
      update(photo, card, text, true);
      box.focus();
    };
    $(".choices", card).append(choice);
  }
  box.oninput = () => update(photo, card, box.value, true);
  $("input", card).onchange = (event) => update(photo, card, photo.text, event.target.checked);
  card.onkeydown = (event) => {
    // AltGr, which types characters, comes as Ctrl with Alt. Enter may be ending a word in an input method.
    if (event.isComposing || event.ctrlKey) return;
    const choice = card.querySelectorAll(".choices :enabled")[event.code.match(/^Digit([1-9])$/)?.[1] - 1];
    if (event.key === "Enter" && event.target.tagName !== "BUTTON") {
      update(photo, card, photo.text, true);
      goTo(index + 1);
    } else if (event.altKey && event.key === "ArrowDown") goTo(index + 1);
    else if (event.altKey && event.key === "ArrowUp") goTo(index - 1);
    else if (event.altKey && choice) choice.click();
    else return;
    event.preventDefault();
  };
  fill(photo, card);
  return card;
}

function show(wanted) {
  page = Math.max(0, Math.min(wanted, pages - 1));
  const first = page * PAGE;
  $("main").replaceChildren(...photos.slice(first, first + PAGE).map((photo, at) => cardFor(photo, first + at)));
  $("#page").selectedIndex = page;
  $("#previous").disabled = page === 0;
  $("#next").disabled = page === pages - 1;
  count();
}

function turnTo(wanted) {
  show(wanted);
  keep("page", page);
}

function goTo(index) {
  if (index >= photos.length) return $("#save").focus();
  if (index < 0) return;
  if (Math.floor(index / PAGE) !== page) turnTo(Math.floor(index / PAGE));
  const card = $("main").children[index % PAGE];
  const box = $("textarea", card);
  box.focus({ preventScroll: true });
  box.setSelectionRange(box.value.length, box.value.length);
  card.scrollIntoView({ block: "center" });
}

// A spreadsheet runs a cell that starts like a formula, unless a quote comes first. csan reads it without the quote.
const cell = (text) => `"${text.replace(/^\s*[=+@-]/, "'$&").replaceAll('"', '""')}"`;

$("#save").onclick = () => {
  const rows = finished().map((photo) => `${cell(photo.name)},${cell(oneLine(photo.text))}\n`);
  // Excel reads a CSV as UTF-8 only after a byte-order mark.
  const file = new Blob(["\ufeffimage,caption\n", ...rows], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "captions.csv" }).click();
  atRisk = false;
};
$("#page").onchange = (event) => turnTo(event.target.selectedIndex);
$("#previous").onclick = () => goTo((page - 1) * PAGE);
$("#next").onclick = () => goTo((page + 1) * PAGE);
$("#unchecked").onclick = () => goTo(photos.findIndex((photo) => !photo.checked));
addEventListener("beforeunload", (event) => atRisk && event.preventDefault());
// The same page, edited in another tab.
addEventListener("storage", () => {
  restore();
  show(page);
});

for (let first = 0; first < photos.length; first += PAGE) {
  $("#page").add(new Option(`${first + 1} to ${Math.min(first + PAGE, photos.length)}`));
}
restore();
show(recall("page") ?? 0);
