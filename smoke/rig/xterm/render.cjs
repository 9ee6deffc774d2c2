// Reads a JSON list of [rows, columns, pieces], and prints what xterm.js shows after each piece.
// A piece is output in base64, or a new [rows, columns].
const { Terminal } = require("@xterm/headless");
const { Unicode11Addon } = require("@xterm/addon-unicode11");

const ATTRIBUTES = ["Bold", "Dim", "Italic", "Underline", "Inverse", "Strikethrough"];

function style(cell) {
  const attributes = ATTRIBUTES.filter((name) => cell[`is${name}`]()).join("");
  const colour = (side) =>
    cell[`is${side}Default`]() ? "" : `${cell[`is${side}RGB`]() ? "#" : ""}${cell[`get${side}Color`]()}`;
  return `${attributes}/${colour("Fg")}/${colour("Bg")}`;
}

// Each run of cells with one style, as [style, length].
function styles(line, columns) {
  const runs = [];
  for (let x = 0; x < columns; x++) {
    const found = style(line.getCell(x));
    if (runs.at(-1)?.[0] === found) runs.at(-1)[1]++;
    else runs.push([found, 1]);
  }
  return runs;
}

function shown(terminal) {
  const { active, normal } = terminal.buffer;
  const take = (buffer, first, count) => Array.from({ length: count }, (_, y) => buffer.getLine(first + y));
  const text = (line) => line.translateToString(false, 0, terminal.cols).replace(/ +$/, "");
  const rows = take(active, active.baseY, terminal.rows);
  return {
    lines: rows.map(text),
    styles: rows.map((line) => styles(line, terminal.cols)),
    cursor: [active.cursorX, active.cursorY],
    scrollback: take(normal, 0, normal.baseY).map(text),
  };
}

async function render([rows, cols, pieces]) {
  const terminal = new Terminal({ rows, cols, scrollback: 2000, allowProposedApi: true, logLevel: "off" });
  terminal.loadAddon(new Unicode11Addon());
  terminal.unicode.activeVersion = "11";
  terminal.parser.registerOscHandler(8, () => true); // A link would count as underlined.
  const screens = [];
  for (const piece of pieces) {
    if (Array.isArray(piece)) terminal.resize(piece[1], piece[0]);
    else await new Promise((done) => terminal.write(Buffer.from(piece, "base64"), done));
    screens.push(shown(terminal));
  }
  return screens;
}

// Node would otherwise quote the library's source, which is one long line.
process.on("uncaughtException", (error) => {
  console.error(error.stack);
  process.exit(1);
});
const cases = JSON.parse(require("fs").readFileSync(0, "utf8"));
Promise.all(cases.map(render)).then((all) => console.log(JSON.stringify(all)));
