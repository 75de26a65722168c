"""How fast two cooperating sandboxes can talk through file locks on the shared root."""

from pathlib import Path

from common import Client, daemon

SECONDS = 2

# Byte 0 and byte 1 of one file are the two sides' clocks, and the bytes after them a word of data.
_COMMON = f"""
import fcntl, struct, time
file = open("/etc/hosts")
WIDTH, end = 64, time.monotonic() + {SECONDS}
def put(byte, bit):
    fcntl.lockf(file, fcntl.LOCK_SH if bit else fcntl.LOCK_UN, 1, byte)
def get(byte):
    asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, byte, 1, 0)
    return struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, asked))[0] != fcntl.F_UNLCK
def wait(byte, bit):
    while get(byte) != bit:
        if time.monotonic() > end:
            return False
    return True
word = 0
"""
_SENDER = _COMMON + """
while wait(1, word & 1):
    word += 1
    for bit in range(WIDTH):
        put(2 + bit, word >> bit & 1)
    put(0, word & 1)
"""
_RECEIVER = _COMMON + """
while wait(0, ~word & 1) and sum(get(2 + bit) << bit for bit in range(WIDTH)) == word + 1:
    word += 1
    put(1, word & 1)
print(word * WIDTH)
"""


def measure(build: Path) -> dict[str, float]:
    with daemon(build, "[pool.python]\nwarm = 2\n") as path:
        sender = Client(path)
        sender.wait_for_stock("python", 2)
        sender.socket.sendall(sender.encode("run", code=_SENDER))
        bits = int(Client(path).run(_RECEIVER))
        sender.receive()
    return {"lock_channel_kbit_per_s": bits / SECONDS / 1000}
