// The tokeniser of an uncased BERT.

const LONGEST_WORD = 100;
/** Each of these is a word by itself: punctuation, ASCII's symbols, and CJK ideographs. */
const ALONE = String.raw`\p{P}$+<=>^\x60|~\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2ceaf}`;
const WORD = new RegExp(`[${ALONE}]|[^\\s${ALONE}]+`, "gu");

/** The longest known piece is taken each time. Returns null if none fits somewhere. */
function piecesOf(word, vocabulary) {
  const letters = [...word], ids = [];
  if (letters.length > LONGEST_WORD) return null;
  for (let start = 0, end; start < letters.length; start = end) {
    const piece = () => (start > 0 ? "##" : "") + letters.slice(start, end).join("");
    for (end = letters.length; end > start && !vocabulary.has(piece()); ) --end;
    if (end === start) return null;
    ids.push(vocabulary.get(piece()));
  }
  return ids;
}

/** `vocabulary` is a Map from pieces to ids. Text beyond `longest` tokens is left out. */
export function tokenise(text, vocabulary, longest) {
  const plain = text.replace(/[\t\n\r]/g, " ").normalize("NFD").replace(/[\p{Mn}\p{C}\ufffd]/gu, "").toLowerCase();
  const ids = (plain.match(WORD) ?? []).flatMap((word) => piecesOf(word, vocabulary) ?? vocabulary.get("[UNK]"));
  return [vocabulary.get("[CLS]"), ...ids.slice(0, longest - 2), vocabulary.get("[SEP]")];
}
