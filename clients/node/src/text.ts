// Fits a sandbox's text, which is hostile, into a short plain message. Pure.

const COLOUR = /\x1b\[[0-9;?]*[A-Za-z]/g;
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]/gu;

function plain(text: string): string {
  return text.replace(COLOUR, "").replace(/\r\n?/g, "\n").replace(UNPRINTABLE, "\ufffd").trimEnd();
}

function cut(text: string, room: number): string {
  if (text.length <= room) return text;
  const mark = `\n[... cut from ${text.length} characters ...]\n`;
  const tail = Math.floor((room - mark.length) / 2);
  const kept = tail < 1
    ? text.slice(0, room)
    : text.slice(0, room - mark.length - tail) + mark + text.slice(-tail);
  return kept.replace(UNPRINTABLE, "\ufffd"); // A cut can split a surrogate pair.
}

/** Joins [title, body] pairs. Short bodies stay whole, and long ones share what is left. */
export function fitSections(sections: [string, string][], maxChars: number): string {
  const parts = sections.flatMap(([title, body]) => {
    const text = plain(body);
    return text ? [{ text: title ? `[${title}]\n${text}` : text }] : [];
  });
  let room = Math.max(maxChars - (parts.length - 1), 0);
  parts.toSorted((a, b) => a.text.length - b.text.length).forEach((part, done) => {
    part.text = cut(part.text, Math.floor(room / (parts.length - done)));
    room -= part.text.length;
  });
  return parts.map((part) => part.text).filter(Boolean).join("\n");
}
