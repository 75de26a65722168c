"""Runs that last exactly as long as a test wants: each waits in a host call."""

HOLD = {"code": "import sandpool_host; sandpool_host.call('hold', {})", "tools": {"hold": {}},
        "limits": {"wall_ms": 120000}}


def python_pool(name="python", **settings):
    """A pool's section, for a daemon of the test's own."""
    lines = {"runtime": "python", "interpreter": "/usr/bin/python3", "warm": 2, **settings}
    return f"[pool.{name}]\n" + "".join(f"{key} = {value}\n" for key, value in lines.items())


def hold(client):
    """Starts a run, waits until it is running, and returns a function that lets it end."""
    request = client.send("run", **HOLD)
    question, _ = client.next_tool_request()

    def release():
        client.answer(question, "null")
        assert client.wait(request)["exit_code"] == 0

    return release


def send_labelled(client, name, count):
    """Sends runs that the trail will know by `name`, and returns once the daemon has them all."""
    requests = [client.send("run", code="", labels={"name": name}) for _ in range(count)]
    client.call("hello")
    return requests


def start_order(daemon):
    """The names of those runs, in the order in which they started."""
    return "".join(record["labels"].get("name", "") for record in daemon.audit(event="start"))
