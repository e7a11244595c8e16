// Templates. Preact writes every value as text, so nothing a model or a file says becomes markup.
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
