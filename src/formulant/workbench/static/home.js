// Opening or pasting a table, and selecting runs to compare.
import { byId, followRedirect, onSubmit, uploadTable } from "./requests.js";

const chooser = document.querySelector("[type=file]");

chooser.addEventListener("change", async () => {
  const [file] = chooser.files;
  if (file) followRedirect(await uploadTable(file.name, file, chooser));
  chooser.value = "";
});

onSubmit(byId("paste"), async (form) => {
  const name = form.elements.name.value.trim().replaceAll("/", "_") || "pasted";
  const fileName = /\.(csv|tsv|txt)$/i.test(name) ? name : `${name}.txt`;
  followRedirect(await uploadTable(fileName, new Blob([byId("cells").value]), chooser));
});

function updateCompareButton() {
  if (byId("runs")) byId("compare").disabled = byId("runs").querySelectorAll(":checked").length < 2;
}

addEventListener("change", updateCompareButton);
addEventListener("pageshow", updateCompareButton);
