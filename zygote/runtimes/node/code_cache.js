// Loaded by a sandbox's Node.js, which is confined, before any of its job. V8 rejects the code cache
// of Node.js's own modules while any V8 option is set, and they then take three times as long to load.
'use strict';
const EventEmitter = require('events');

const HEAP_OPTION = '--max-old-space-size=';

/** Not require('v8'), which would itself load most of those modules. */
function findSetter() {
  const wasQuiet = process.noDeprecation;
  try {
    if (!wasQuiet) process.noDeprecation = true;
    return process.binding('v8').setFlagsFromString;
  } catch {
    return undefined; // This Node.js is only slower.
  } finally {
    if (!wasQuiet) delete process.noDeprecation;
  }
}

/** A Worker is an emitter before its thread starts, however worker_threads was loaded. */
function beforeEachWorker(callback) {
  const usual = EventEmitter.init;
  EventEmitter.init = function init(options) {
    if ('threadId' in this) callback();
    return Reflect.apply(usual, this, [options]);
  };
}

/** Unsets the option, whose heap is made already, until a worker thread needs it for its own. */
function suspendHeapOption() {
  const option = process.execArgv.find((word) => word.startsWith(HEAP_OPTION));
  const isWorkerThread = process.chdir.disabled;
  const set = option && !isWorkerThread && findSetter();
  if (!set) return;
  set(`${HEAP_OPTION}0`);
  beforeEachWorker(() => set(option));
}

module.exports = { HEAP_OPTION, suspendHeapOption };
