// Model text only ever reaches the page as text nodes.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

const words = (name) => name.replaceAll("_", " ");
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Tools often write é as \u00e9.
const unescaped = (text) => text.replace(/\\\\|\\u([0-9a-f]{4})/gi, (whole, code) => (code ? String.fromCharCode(parseInt(code, 16)) : whole));

// JSON is indented token by token, as parsing it would round large numbers.
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return unescaped(text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth += 1) && token + newLine();
    if (token === "}" || token === "]") return (depth -= 1, newLine() + token);
    return token === "," ? token + newLine() : token === ":" ? ": " : token.trim();
  }));
}

// A search's words, with a quoted phrase as one.
const searchTerms = (query) => (query.match(/["“”][^"“”]*["“”]?|\S+/g) ?? []).map((term) => searchable(term.replace(/["“”]/g, "")).trim()).filter(Boolean);
const searchable = (text) => text.toLowerCase().normalize();

function highlighted(text, terms) {
  if (!terms.length) return text;
  const pattern = new RegExp(`(${terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  return text.split(pattern).map((part, place) => (place % 2 ? element("mark", "", part) : part));
}
