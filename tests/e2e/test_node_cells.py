"""Node.js cells as models write them: unawaited work, names declared again, modules and types."""
import itertools
import subprocess

import pytest

from harness import need_program, skip_unavailable
from leases import Lease

pytestmark = pytest.mark.unsanitized

PAUSE = "const pause = (ms) => new Promise((go) => setTimeout(go, ms));\n"
LISTEN = "require('http').createServer((_, reply) => reply.end('page')).listen"
TYPED = """interface Row { units: number }
export const total = (rows: Row[]): number => rows.reduce((sum, row) => sum + row.units, 0);
total([{ units: 2 } as Row]) + 1"""
# Each gives `item()` that value.
DECLARATIONS = {
    "const": "const item = () => {}",
    "let": "let other{0} = 0, item = () => {0}",
    "var": "if (true) {{ var item = () => {} }}",
    "pattern": "const {{ item, fresh{0} = 1 }} = {{ item: () => {0} }}; fresh{0}",
    "loop": "for (var item of [() => {}]);",
    "function": "item(); function item() {{ return {} }}",
    "class": "class item {{ static call() {{ return {} }} }}",
}


@pytest.fixture(scope="module")
def shared(daemon):
    need_program("node")
    with daemon.connect() as client:
        lease = Lease(client, "node")
        lease.ok(PAUSE)
        yield lease


@pytest.mark.parametrize("code", [
    "async function main() { await pause(20); console.log('done') }\nmain();",
    "pause(20).then(() => console.log('done')); 1",
    "void (async () => { await pause(20); console.log('done') })()",
    "function start() { pause(20).then(() => console.log('done')) }\nstart()",
    "[20].forEach(async (ms) => { await pause(ms); console.log('done') })",
    "await pause(1); if (require.main === module) pause(20).then(() => console.log('done'))",
    "pause(1).then(() => { pause(20).then(() => console.log('done')) }); 1",
    "require('util').promisify(require('crypto').pbkdf2)('a', 'b', 1e5, 8, 'sha256')"
    ".then(() => console.log('done'))",
    "setTimeout(() => console.log('done'), 20)",
    "require('fs').readFile(process.execPath, () => console.log('done'))",
    "require('child_process').exec('echo done', (_, text) => process.stdout.write(text))",
])
def test_a_cell_returns_the_output_of_work_that_it_did_not_await(shared, code):
    assert shared.output(code) == "done\n"


def test_a_cell_returns_the_error_or_the_value_of_work_that_it_did_not_await(shared):
    error = shared.raised("async function fail() {\n  await pause(5);\n  null.x\n}\nfail(); 1")
    assert error["name"] == "TypeError" and "null.x" in error["traceback"]
    assert shared.output("fail().catch(() => console.log('caught'))") == "caught\n"
    assert shared.value("pause(5).then(() => 42)") == "42"
    assert shared.raised("pause(5).then(() => process.exit(3))")["message"] == "3"


@pytest.mark.parametrize("code", [
    f"{LISTEN}(0)",
    f"(async () => {{ await require('events').once({LISTEN}(0), 'close') }})()",
    "new Promise(() => {})",
    "setInterval(() => {}, 10)",
    "setTimeout(() => {}, 60000)",
    "const job = pause(60000)",
])
def test_background_work_does_not_hold_a_cell(client, shared, code):
    lease = Lease(client, "node")
    lease.ok(PAUSE + code)
    assert lease.output("pause(5).then(() => console.log('next'))") == "next\n"


def test_a_server_goes_on_serving_later_cells(client, shared):
    lease = Lease(client, "node")
    lease.ok(f"async function main() {{ {LISTEN}(8000); await new Promise(() => {{}}) }}; main()")
    code = "fetch('http://localhost:8000').then((reply) => reply.text()).then(console.log)"
    assert lease.output(code) == "page\n"


def test_an_interrupt_stops_the_wait_and_keeps_the_lease(client, shared):
    lease = Lease(client, "node")
    result = lease.interrupted(PAUSE + "pause(1).then(() => console.log('started')); pause(60000)")
    assert (result["status"], result["alive"]) == ("interrupted", True)
    assert lease.value("typeof pause") == "'function'"


def test_a_name_can_be_declared_again_as_any_kind(shared):
    numbers = itertools.count()
    for name, kinds in enumerate(itertools.permutations(DECLARATIONS, 2)):
        shared.ok(f"globalThis.look = () => item{name}.call()")
        for kind, number in zip(kinds, numbers):
            shared.ok(DECLARATIONS[kind].format(number).replace("item", f"item{name}"))
            assert shared.value("look()") == str(number), kinds


def test_a_constant_stays_one_until_it_is_declared_again(shared):
    assert shared.raised("const total = 1;\ntotal += 4")["name"] == "TypeError"
    for code in ("1 + total++", "[total] = [2]", "(() => { total = 3 })()"):
        assert "constant" in shared.raised(code)["message"]
    assert shared.value("((total) => total += 1)(5) + total") == "7"
    assert shared.value("let total = 1\ntotal += 4\ntotal") == "5"
    assert shared.raised("let twice; const twice = 1")["name"] == "SyntaxError"


def test_a_cell_may_use_the_names_of_globals(client, shared):
    lease = Lease(client, "node")
    lease.ok(PAUSE + "function process() {}; const performance = 1, URL = 'a', setImmediate = 2")
    assert lease.value("pause(1).then(() => import.meta.resolve('./a'))") == "'file:///sandbox/a'"


def test_a_cell_may_be_written_as_a_module(shared):
    code = """import path, { sep as slash } from 'node:path'
import * as url from 'url'
export function triple(n) { return n * 3 }
export const [one] = [1]
export default class Shape {}
export { triple as thrice }
export * from 'os'
const text = 'export import.meta import("x")';
[triple(one), Shape.name, slash, path.basename(url.fileURLToPath(import.meta.url)), text.length]"""
    assert shared.value(code) == "[ 3, 'Shape', '/', 'main.js', 30 ]"
    assert shared.value("export default { a: 1 }") == "{ a: 1 }"
    error = shared.raised("import os from 'os'\nconst broken = ;")
    assert "Unexpected token" in error["message"] and "const broken" in error["traceback"]


def test_typescript_runs_or_says_what_it_needs(shared):
    version = subprocess.check_output([need_program("node"), "-p", "process.versions.node"])
    if tuple(map(int, version.split(b".")[:2])) < (22, 13):
        assert "22.13" in shared.raised(TYPED)["message"]
        skip_unavailable("needs Node.js 22.13 to strip types")
    result = shared.ok(TYPED)
    assert (result["value"], result["stderr"]) == ({"text/plain": "3"}, b"")


@pytest.mark.parametrize("excess", [0, 1])
def test_a_value_that_is_cut_is_named(shared, excess):
    result = shared.ok("var long = { [Symbol.for('nodejs.util.inspect.custom')]: () => "
                       f"'x'.repeat(2 ** 20 + {excess}) }}; display(long); long")
    for forms in (result["value"], *result["displays"]):
        assert len(forms["text/plain"]) == 1 << 20
    assert result["stderr"].count(b"text/plain was cut: it has 1048577 characters") == 2 * excess
    assert bool(result["stderr"]) == bool(excess)


@pytest.mark.parametrize("thrown", ["new Error(text)", "text"])
def test_a_long_error_says_how_much_is_left_out(shared, thrown):
    result = shared.exec(f"var text = 'x'.repeat(2 ** 20 + 4) + 'end'; throw {thrown}")
    message = result["exception"]["message"]
    assert f"[{2 ** 19 + 7} characters left out]" in message and message.endswith("end")
