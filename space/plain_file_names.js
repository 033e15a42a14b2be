// Gradio's message about a file that is too large shows the file's name as HTML. So a name that
// holds markup is changed before Gradio sees it.
for (const type of ["change", "drop"]) {
  const rename = (event) => {
    const input = event.target.closest?.("#nms-upload")?.querySelector("input[type=file]");
    const file = (event.dataTransfer ?? input)?.files[0];
    const name = file?.name.replace(/[<>&]/g, "_");
    if (!input || name === file?.name) return;
    event.preventDefault();
    event.stopPropagation();
    const renamed = new DataTransfer();
    renamed.items.add(new File([file], name));
    input.files = renamed.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };
  document.addEventListener(type, rename, { capture: true });
}
