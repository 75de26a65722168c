// Loaded by a sandbox's Node.js, which is confined, before any of its job. V8 rejects the code cache
// of Node.js's own modules while any V8 option is set, and compiling them adds a fifth to the start.
'use strict';

const HEAP_OPTION = '--max-old-space-size=';

/** Not require('v8'), which would itself load most of those modules. */
function findSetter() {
  const wasQuiet = process.noDeprecation;
  try {
    if (!wasQuiet) process.noDeprecation = true;
    return process.binding('v8').setFlagsFromString;
  } catch {
    return undefined; // This Node.js only starts more slowly.
  } finally {
    if (!wasQuiet) delete process.noDeprecation;
  }
}

/** Unsets the option, whose heap is made already. Returns what sets it again, for worker threads. */
function suspendHeapOption() {
  const option = process.execArgv.find((word) => word.startsWith(HEAP_OPTION));
  const set = option && findSetter();
  set?.(`${HEAP_OPTION}0`);
  return () => set?.(option);
}

module.exports = { HEAP_OPTION, suspendHeapOption };
