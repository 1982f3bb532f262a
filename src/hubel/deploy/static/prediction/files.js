// Listing the files of a drop, including those in directories.

// Returns `{ name, file }` for each file. In a directory, only visible files with one of `suffixes` count.
export async function listDroppedFiles(dataTransfer, suffixes) {
  // The browser empties `dataTransfer` at the first `await`.
  const items = [...dataTransfer.items].filter((item) => item.kind === "file");
  const lists = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? listDirectory(entry, suffixes) : nameFiles([item.getAsFile()]);
  });
  return (await Promise.all(lists)).flat();
}

export const nameFiles = (files) => [...files].map((file) => ({ name: file.name, file }));

async function listDirectory(directory, suffixes) {
  const reader = directory.createReader();
  const entries = [];
  // Each call returns only a part of the entries.
  for (let part; (part = await new Promise(reader.readEntries.bind(reader))).length;) entries.push(...part);
  entries.sort((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }));
  const lists = entries.filter(({ name }) => !name.startsWith(".")).map(async (entry) => {
    if (entry.isDirectory) return listDirectory(entry, suffixes);
    if (!suffixes.some((suffix) => entry.name.toLowerCase().endsWith(suffix))) return [];
    return [{ name: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  });
  return (await Promise.all(lists)).flat();
}
