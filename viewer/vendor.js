// Copies the pinned libraries into app/vendor/, with their licences. CI fails if the copies differ.
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";

const modules = {
  "preact.js": "preact/dist/preact.mjs",
  "hooks.js": "preact/hooks/dist/hooks.mjs",
  "htm.js": "htm/dist/htm.mjs",
};

for (const [name, source] of Object.entries(modules)) {
  const code = readFileSync(`node_modules/${source}`, "utf8")
    .replace('from"preact"', 'from"./preact.js"')
    .replace(/\n\/\/# sourceMappingURL=.*/, "");
  writeFileSync(`app/vendor/${name}`, code);
}
for (const library of ["preact", "htm"]) {
  copyFileSync(`node_modules/${library}/LICENSE`, `app/vendor/${library}.LICENSE`);
}
