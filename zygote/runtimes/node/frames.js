// Loaded by a sandbox's Node.js, which is confined. Writes the frames of protocol/channel.h.
'use strict';
const process = require('process'); // since a cell may declare the name
const { readSync, writeSync } = require('fs');
const { inspect, types } = require('util');
const { FRAME_DONE, FRAME_SYNC, RUNTIME_CHANNEL_FD } = require('./constants.js');

const RETRY_MS = 1;
const MAX_TEXT_LENGTH = 1 << 20;

function u32(number) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(number);
  return bytes;
}

function pause() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, RETRY_MS);
}

/** Returns how many bytes `move` moved: none, if it should be tried again. */
function attempt(move) {
  try {
    return move();
  } catch (error) {
    if (error.code !== 'EINTR' && error.code !== 'EAGAIN') throw error;
    pause();
    return 0;
  }
}

function writeAll(fd, bytes) {
  for (let sent = 0; sent < bytes.length;) sent += attempt(() => writeSync(fd, bytes, sent));
}

/** Each field is a string or a Buffer. */
function send(type, fields = []) {
  const parts = fields.map((field) => Buffer.from(field));
  const body = Buffer.concat(parts.flatMap((part) => [u32(part.length), part]));
  writeAll(RUNTIME_CHANNEL_FD, Buffer.concat([u32(body.length), u32(type), body]));
}

/** Waits until the daemon has read all that was printed. */
function sync() {
  // An interrupt may have left an earlier answer unread, which this takes as well.
  const room = Buffer.alloc(1000);
  for (;;) {
    send(FRAME_SYNC);
    let size = 0;
    while (size === 0) size = attempt(() => readSync(RUNTIME_CHANNEL_FD, room) || process.abort());
    if (room[size - 8] !== 0) return;
    pause();
  }
}

function sendDone(exitCode) {
  send(FRAME_DONE, [Buffer.concat([u32(exitCode << 8), u32(0)])]);
}

/** Any value as text, even one whose own way of showing itself throws. */
function textOf(value) {
  for (const customInspect of [true, false]) {
    try {
      return inspect(value, { customInspect });
    } catch {
      continue;
    }
  }
  return `[${typeof value}]`;
}

/** The text/plain of a value or a display. Standard error says if it was cut. */
function show(value) {
  const text = textOf(value);
  if (text.length > MAX_TEXT_LENGTH) {
    process.stderr.write(`text/plain was cut: it has ${text.length} characters, and a value may ` +
      `have ${MAX_TEXT_LENGTH}. Write the rest to a file\n`);
  }
  return text.slice(0, MAX_TEXT_LENGTH);
}

/** Keeps both ends, in less than the daemon takes of an error's field. */
function shorten(text) {
  if (text.length <= MAX_TEXT_LENGTH) return text;
  const end = MAX_TEXT_LENGTH / 4;
  const note = `[${text.length - 2 * end} characters left out]`;
  return [text.slice(0, end), note, text.slice(-end)].join('\n');
}

/** The name, message and stack of whatever was thrown. */
function describe(thrown) {
  try {
    if (types.isNativeError(thrown) || thrown instanceof Error) {
      const { name, message, stack = `${name}: ${message}` } = thrown;
      return [name, message, stack].map((text) => shorten(String(text)));
    }
  } catch {
    return ['Error', '', 'Uncaught error that cannot be read'];
  }
  const text = shorten(typeof thrown === 'string' ? thrown : textOf(thrown));
  return ['Error', text, `Uncaught ${text}`];
}

module.exports = { writeAll, send, sendDone, sync, show, describe };
