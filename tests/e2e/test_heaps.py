"""Java and Node.js size their heaps by the sandbox's limit, not by the host's memory."""
import pytest

from harness import need_program

pytestmark = pytest.mark.unsanitized

MIB = 1 << 20
LIMIT = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; true"
HEAP = "console.log(require('v8').getHeapStatistics().heap_size_limit / 2 ** 20)"
YOUNG_MIB = 200  # the most that any V8 adds to the size that it is given
# Each keeps about 50 MB alive, and makes twenty times as much garbage that outlives its youth.
NODE_CHURN = """
const live = new Array(6000);
for (let i = 0; i < 120000; i++) live[i % live.length] = new Array(1000).fill(i);
console.log('done');
"""
JAVA_CHURN = """
class Main {
    public static void main(String[] args) {
        byte[][] live = new byte[50000][];
        for (int i = 0; i < 1000000; i++) live[i % live.length] = new byte[1000];
        System.out.println(Runtime.getRuntime().maxMemory() >> 20);
    }
}
"""


def limits(mib):
    return {"memory_bytes": mib * MIB, "wall_ms": 140000}


@pytest.mark.parametrize("job", [
    {"code": f"import os; os.system({LIMIT!r})"}, {"argv": ["sh", "-c", LIMIT]}],
    ids=["worker", "argv"])
@pytest.mark.parametrize("mib", [None, 700])
def test_the_limit_is_where_a_container_has_it(tier_client, job, mib):
    assert int(tier_client.output(**job, limits=limits(mib) if mib else {})) == (mib or 256) * MIB


def test_java_takes_a_quarter_of_the_limit(tier_client):
    need_program("java")
    flags = tier_client.output(argv=["java", "-XX:+PrintCommandLineFlags", "--version"],
                               limits=limits(1024))
    assert f"-XX:MaxHeapSize={256 * MIB} " in flags


@pytest.mark.full
@pytest.mark.real_speed
@pytest.mark.parametrize("options, mib, least, most", [
    ("", 512, 100, 128), ("", 2048, 400, 512), ("-Xmx300m", 512, 280, 300)])
def test_java_lives_within_the_limit(tier_client, options, mib, least, most):
    need_program("javac")
    result = tier_client.run(f"java {options} Main.java", pool="shell", limits=limits(mib),
                             files=[{"path": "Main.java", "data": JAVA_CHURN.encode()}])
    assert (result["exit_code"], result["stderr"]) == (0, b""), result
    assert least <= int(result["stdout"]) <= most


@pytest.mark.full
@pytest.mark.real_speed
@pytest.mark.parametrize("job", [{"code": NODE_CHURN}, {"argv": ["node", "-e", NODE_CHURN]}],
                         ids=["script", "argv"])
def test_node_lives_within_the_limit(tier_client, job):
    need_program("node")
    result = tier_client.run(**job, pool="node", limits=limits(256))
    assert (result["status"], result["stdout"], result["stderr"]) == ("exited", b"done\n", b"")


@pytest.mark.parametrize("mib, env, heap", [
    (256, {}, 256), (1500, {}, 1500), (256, {"NODE_OPTIONS": "--max-old-space-size=700"}, 700),
    (1500, {"NODE_OPTIONS": "--no-warnings"}, 1500)])
def test_a_node_pools_heap_follows_the_request(tier_client, mib, env, heap):
    need_program("node")
    params = {"pool": "node", "limits": limits(mib), "env": env}
    lease = tier_client.call("lease", **params)["lease"]
    results = [tier_client.run(HEAP, **params),
               *(tier_client.call("exec", lease=lease, code=HEAP, mode=mode)
                 for mode in ("script", "cell", "cell"))]
    for result in results:
        assert result["stderr"] == b"" and heap <= float(result["stdout"]) < heap + YOUNG_MIB


@pytest.mark.parametrize("mib", [1000, 1500])
def test_a_worker_thread_has_the_pools_heap_and_warnings_are_as_usual(start_daemon, mib):
    need_program("node")
    start = f"new Worker({HEAP!r}, {{eval: true}})"
    required = "const { Worker } = require('worker_threads');"
    daemon = start_daemon("[pool.node]\nwarm = 1\nmemory = 1000MiB\nmemory_max = 2GiB\nwall = 45s")
    for code in (required + start, f"require('domain'); {required} {start}",
                 f"import('node:worker_threads').then(({{ Worker }}) => {start})",
                 f"{required} new Worker({required + start!r}, {{eval: true}})"):
        result = daemon.run("console.log('noDeprecation' in process);" + code, pool="node",
                            limits={"memory_bytes": mib << 20})
        is_quiet, heap = result["stdout"].split()
        assert (is_quiet, result["stderr"]) == (b"false", b"")
        assert mib <= float(heap) < mib + YOUNG_MIB


@pytest.mark.parametrize("params", [{}, {"mode": "cell"}, {"limits": limits(1500)}])
def test_the_heaps_size_does_not_cost_a_job_nodes_code_cache(client, params):
    need_program("node")
    tag = "console.log(require('v8').cachedDataVersionTag())"
    plain = client.output(f'node -e "{tag}"', pool="shell")
    assert client.output(tag, pool="node", **params) == plain


def test_a_node_that_a_shell_starts_sees_the_limit(tier_client):
    need_program("node")
    small, large, own = (
        float(tier_client.output(f'node {option} -e "{HEAP}"', pool="shell", limits=limits(mib)))
        for option, mib in (("", 512), ("", 2048), ("--max-old-space-size=900", 512)))
    assert small < 512 < large < 2048 and 900 <= own < 900 + YOUNG_MIB
