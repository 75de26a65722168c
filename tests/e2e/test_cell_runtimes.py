"""The shell and Node.js runtimes: warm scripts, and cells that keep their state."""
import pytest

from harness import need_program
from leases import Lease, outcome

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def shell(tier_client):
    lease = Lease(tier_client, "shell", env={"WHO": "lease"})
    lease.ok("kept=41")
    return lease


@pytest.fixture
def node_client(tier_client):
    need_program("node")
    return tier_client


@pytest.fixture
def node(node_client):
    lease = Lease(node_client, "node", env={"WHO": "lease"})
    lease.ok("let kept = 41")
    return lease


def test_a_shell_script_sees_its_job_and_nothing_of_the_wait(tier_client):
    code = 'printf "[%s]" "$0" "$@" "$A"; compgen -v _sand; declare -F; env | grep -i _ENV; ' \
           "ls /proc/$$/fd/6? 2>/dev/null; true"
    output = tier_client.output(code, pool="shell", args=["a b", "", "\n"], env={"A": "é=\n"})
    assert output == "[main.sh][a b][][\n][é=\n]"
    assert tier_client.output(code, pool="shell") == "[main.sh][]"
    assert tier_client.output("env | grep ^a.b", pool="shell", env={"a.b": "1"}) == "a.b=1\n"


def test_shell_cells_keep_variables_functions_and_the_folder(shell):
    shell.ok("declare -A ages=([a]=1); greet() { echo hi $1; }; export OUT=2; mkdir d; cd d")
    assert shell.output("greet ${ages[a]}; printenv OUT; pwd") == "hi 1\n2\n/sandbox/d\n"


@pytest.mark.parametrize("code, exit_code", [
    ("exit 3; echo late", 3), ("f() { local kept=0; exit 4; }; f; echo late", 4),
    ("false; exit", 1), ("set -e; f() { (exit 5); echo late; }; f; echo late", 5),
    ("set -u; echo $missing late", 1), ("if", 2), ("no-such-program", 127), ("return 6", 6),
    ("continue", 0), ("exec >/dev/null <&-", 0), ("PROMPT_COMMAND=:; IFS=4; exit 7", 7),
    ("exec 3< <(:) 4< <(:) 5< <(:) 6< <(:); exit 8", 8),
])
def test_a_shell_survives(shell, code, exit_code):
    result = shell.exec(code)
    assert (outcome(result), result["stdout"]) == (("exited", exit_code, True), b"")
    assert shell.output('false; echo "$kept"') == "41\n"


@pytest.mark.parametrize("code", ["while :; do :; done", "while :; do sleep 60; done",
                                  "sleep 60 & wait", "read -t 60 <> <(:)"])
def test_a_shell_survives_an_interrupt(shell, code):
    for _ in range(2):
        result = shell.interrupted(f"echo started; {code}; echo late")
        assert (result["status"], result["alive"]) == ("interrupted", True)
        assert (result["stdout"], result["stderr"]) == (b"started\n", b"")
        assert shell.output("echo $kept") == "41\n"


def test_a_shell_cell_has_its_own_input_arguments_and_environment(shell):
    code = 'read -r line; echo "$line $1 $WHO ${EXTRA-unset}"'
    job = {"stdin": "one\ntwo\n", "args": ["arg"], "env": {"WHO": "job", "EXTRA": "set"}}
    assert shell.output(code, **job) == "one arg job set\n"
    assert shell.output(code) == "  lease unset\n"
    assert shell.output('echo "$0 $WHO ${kept-unset}"', mode="script") == "main.sh lease unset\n"


def test_a_shell_keeps_only_its_background_jobs(shell):
    shell.ok("/bin/true; sleep 60 & sleeper=$!")
    assert len(shell.output("jobs").splitlines()) == 1
    assert shell.output("kill $sleeper; wait $sleeper; echo $?") == "143\n"


def test_a_shell_cell_can_clean_up_a_full_disk(shell):
    assert "scratch" in shell.exec("head -c 64M /dev/zero > big")["limits_hit"]
    assert shell.ok("rm big")["limits_hit"] == []


def test_a_node_script_sees_its_job_and_nothing_of_the_wait(node_client):
    code = """const os = require('os');
        console.log(JSON.stringify([process.argv.slice(1), process.execArgv, process.env.A,
          Object.keys(require.cache), require.main === module, os.cpus().length]));
        new (require('worker_threads').Worker)('console.log("worker")', { eval: true });"""
    assert node_client.output(code, pool="node", args=["é b"], env={"A": "1=2"}) == (
        '[["/sandbox/main.js","é b"],[],"1=2",["/sandbox/main.js"],true,2]\nworker\n')


def test_a_node_script_reports_only_a_fatal_error(node_client):
    result = node_client.run("setTimeout(() => null.x)", pool="node")
    assert (result["exit_code"], result["exception"]["name"]) == (1, "TypeError")
    assert "main.js:1" in result["exception"]["traceback"]
    handled = node_client.run("process.on('uncaughtException', () => {}); null.x", pool="node")
    assert (handled["exit_code"], handled["exception"]) == (0, None)


def test_node_loses_no_output_to_an_exit(node_client):
    code = "process.stdout.write('x'.repeat(900000)); process.exit()"
    assert len(node_client.output(code, pool="node")) == 900000


def test_node_cells_keep_declarations_and_may_repeat_them(node):
    assert node.value("const two = await Promise.resolve(2); class A {}; kept + two") == "43"
    assert node.value("const two = 'again'; [two, new A()]") == "[ 'again', A {} ]"
    assert node.value("let nothing") is None
    assert node.ok("display({ a: 1n })")["displays"] == [{"text/plain": "{ a: 1n }"}]
    assert node.value(f"'{'é' * 200000}'.length") == "200000"


def test_node_cells_load_modules(node):
    files = {"a.js": "exports.a = 1", "b.mjs": "export default 2; export const c = 3"}
    code = """import b, { c as d } from './b.mjs';
        [require('./a.js').a, b, d, (await import('./b.mjs')).c, 'import(x)']"""
    assert node.value(code, files=files) == "[ 1, 2, 3, 3, 'import(x)' ]"


@pytest.mark.parametrize("code, name, said", [
    ("function f() {\n  null.x\n}\nf()", "TypeError", "cell-2:2:8)\n        null.x"),
    ("await Promise.reject(new RangeError('no'))", "RangeError", "RangeError: no"),
    ("1 +* 2", "SyntaxError", "1 +* 2"), ("throw 'text'", "Error", "text"),
    ("process.exit(3)", "SystemExit", "process.exit(3)"),
])
def test_node_survives_an_exception(node, code, name, said):
    error = node.raised(code)
    assert error["name"] == name and said in error["traceback"]
    assert "/run/sandpool" not in error["traceback"]
    assert node.value("kept") == "41"


def test_node_survives_an_error_in_a_callback(node):
    result = node.ok("setTimeout(() => null.x); await new Promise((f) => setTimeout(f, 20)); kept")
    assert b"Uncaught TypeError" in result["stderr"] and result["value"] == {"text/plain": "41"}


@pytest.mark.parametrize("code", [
    "console.log('started'); for (;;);",
    "console.log('started'); for (let n = 0; ; n++) n % 64 ? console.log('') : console.error('');",
    "await new Promise(() => setTimeout(console.log, 0, 'started'))",
])
def test_node_survives_an_interrupt(node, code):
    result = node.interrupted(code)
    assert (result["status"], result["alive"]) == ("interrupted", True)
    assert node.output("console.log(kept)") == "41\n"


def test_a_node_cell_has_its_own_input_arguments_and_environment(node):
    code = """let text = ''; for await (const piece of process.stdin) text += piece;
        [text, process.argv[2], process.env.WHO].join()"""
    assert node.value(code, stdin="one", args=["arg"], env={"WHO": "job"}) == "'one,arg,job'"
    assert node.value(code, stdin="two") == "'two,,lease'"
    assert node.raised("kept", mode="script")["name"] == "ReferenceError"
    assert node.value("kept") == "41"


@pytest.mark.parametrize("pool, code", [("shell", "sleep 60"), ("node", "for (;;);")])
def test_a_limit_that_comes_before_the_first_cell_has_started(tier_client, pool, code):
    need_program("bash" if pool == "shell" else "node")
    result = Lease(tier_client, pool).exec(code, limits={"wall_ms": 1})
    assert (result["status"], result["alive"]) == ("wall_limit", True)
