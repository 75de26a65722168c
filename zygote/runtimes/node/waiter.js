// A sandbox's Node.js, which is confined and trusts the agent, requires this before it looks for
// main.js. It waits here for its job, and then runs a script exactly as it would anywhere else.
'use strict';
const { HEAP_OPTION, suspendHeapOption } = require('./code_cache.js');

suspendHeapOption();
const fs = require('fs');
const { format } = require('util');
const { FRAME_EXCEPTION, FRAME_READY, SPAWN_WAITER_FD } = require('./constants.js');
const frames = require('./frames.js');
const { JobReader, adopt, setVariables } = require('./job.js');
const { makeSynchronous } = require('./output.js');

// A worker thread runs this file too, and never sees that variable.
const announcement = process.env.SANDPOOL_ANNOUNCE;

/** Compiles the path of console.log while nobody is waiting. */
function rehearse() {
  process.stdout.write(format('%d', 1, [{ warm: true }]).slice(0, 0));
}

function waitForJob() {
  const reader = new JobReader();
  for (;;) {
    const chunk = Buffer.allocUnsafe(65536);
    const size = fs.readSync(SPAWN_WAITER_FD, chunk);
    if (size === 0) process.exit(1);
    const job = reader.add(chunk.subarray(0, size));
    if (job) return job;
  }
}

function reportIfFatal(thrown) {
  if (process.listenerCount('uncaughtException') > 0) return;
  if (process.hasUncaughtExceptionCaptureCallback()) return;
  try {
    frames.send(FRAME_EXCEPTION, frames.describe(thrown));
  } catch {
    // The script has closed the descriptor. Its error still goes to standard error.
  }
}

function forgetOurModules() {
  for (const path of Object.keys(require.cache)) {
    if (path.startsWith(__dirname + '/')) delete require.cache[path];
  }
}

function main() {
  [process.stdout, process.stderr].forEach(makeSynchronous);
  if (announcement) {
    if (announcement !== 'hurry') rehearse();
    delete process.env.SANDPOOL_ANNOUNCE;
    frames.send(FRAME_READY);
  }
  const job = waitForJob();
  setVariables(job.leaseEnv);
  if (job.kind === 'cell') {
    const { serve } = require('./cells.js');
    require('module').runMain = () => serve(job);
    return;
  }
  fs.closeSync(SPAWN_WAITER_FD);
  setVariables(job.env);
  adopt(job);
  if (job.cwd) process.chdir(job.cwd);
  process.on('uncaughtExceptionMonitor', reportIfFatal);
}

// Worker threads inherit the agent's options; child processes must not.
process.execArgv = process.execArgv.filter(
  (option) => !option.endsWith(__filename) && !option.startsWith(HEAP_OPTION));
if (announcement || require('worker_threads').isMainThread) main();
forgetOurModules();
